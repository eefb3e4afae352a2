//! Text as editors save it.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte order mark, and turns the UTF-16 that one announces into UTF-8. All other bytes
/// pass unchanged, for a path need not be UTF-8.
pub fn decode(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}
