//! `ci-orch slurm-job`, which `--executor slurm` has Slurm start on each node.

use std::path::PathBuf;

use anyhow::Result;

use crate::engine::signals::cancel_on_signals;
use crate::engine::slurm;

#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {
    /// The array's folder
    folder: PathBuf,
    /// Only probe the node's device, this many times
    #[arg(long, value_name = "ROUNDS")]
    recheck: Option<u32>,
    #[arg(long)]
    device: Option<String>,
}

pub fn run(args: Args) -> Result<u8> {
    let recheck = args.recheck.map(|rounds| (rounds, args.device));
    slurm::job::run(&args.folder, recheck, &cancel_on_signals()?)
}
