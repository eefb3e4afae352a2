//! Lists the checks, so that declaring one is all it takes to add it.

use std::path::Path;
use std::{env, fs, io};

const DECLARATIONS: &str = "src/checks/mod.rs";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={DECLARATIONS}");
    let source = fs::read_to_string(DECLARATIONS)?;
    let modules = source.lines().filter_map(|it| it.strip_prefix("pub mod ")?.split(';').next());
    let checks: Vec<_> = modules.map(|module| format!("{module}::CHECK")).collect();
    let directory = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&directory).join("checks.rs"), format!("&[{}]", checks.join(", ")))
}
