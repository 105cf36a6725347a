//! Compiles the library in `shims/`, which the binary carries and writes out for tests to load.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

// Never compiled as a module. This has rustfmt find it.
#[cfg(any())]
#[path = "shims/one_vulkan_device.rs"]
mod one_vulkan_device;

const SOURCE: &str = "shims/one_vulkan_device.rs";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([SOURCE, "--edition=2024", "--crate-type=cdylib", "--target", &env::var("TARGET")?]);
    rustc.args(["-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status =
        rustc.arg("-o").arg(Path::new(&env::var("OUT_DIR")?).join("one_vulkan_device.so")).status()?;
    if status.success() { Ok(()) } else { Err(format!("cannot compile {SOURCE}: {status}").into()) }
}
