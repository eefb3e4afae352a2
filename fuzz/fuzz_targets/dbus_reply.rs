#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| kubelet_guard::internals::fuzz::dbus_reply(data));
