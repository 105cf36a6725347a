//! Compiles the libraries in `shims/`, which the binary carries and writes out for tests to load.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

/// The OpenCL layer shares these with the binary.
const SHARED: [&str; 5] = ["api", "functions", "includes", "layout", "wire"];

fn compile(name: &str, source: &str) -> Result<(), Box<dyn Error>> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([source, "--crate-name", name, "--edition=2024", "--crate-type=cdylib"]);
    rustc.args([
        "--target",
        &env::var("TARGET")?,
        "-Copt-level=s",
        "-Clto",
        "-Cpanic=abort",
        "-Cstrip=symbols",
    ]);
    // A loader may close them while the program still holds their functions.
    rustc.arg("-Clink-arg=-Wl,-z,nodelete");
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status = rustc.arg("-o").arg(Path::new(&env::var("OUT_DIR")?).join(format!("{name}.so"))).status()?;
    if status.success() { Ok(()) } else { Err(format!("cannot compile {source}: {status}").into()) }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=shims");
    SHARED.iter().for_each(|name| println!("cargo::rerun-if-changed=src/repro/{name}.rs"));
    compile("one_vulkan_device", "shims/one_vulkan_device.rs")?;
    compile("opencl_layer", "shims/opencl_layer/lib.rs")
}
