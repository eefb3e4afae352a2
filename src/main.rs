fn main() -> std::process::ExitCode {
    kubelet_guard::main()
}
