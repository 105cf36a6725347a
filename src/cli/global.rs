//! The options that every command takes.

use std::path::PathBuf;

// A doc comment here would become the help text of the whole program.
#[derive(clap::Args)]
pub struct Global {
    /// The matrix [default: matrix.yaml, here or in a parent folder]
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    pub matrix: Option<PathBuf>,
    /// Say on standard error what is being done, and why
    #[arg(short, long, global = true, display_order = 101)]
    pub verbose: bool,
}
