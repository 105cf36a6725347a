//! `ci-orch bundle`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;

use super::global::Global;
use super::output::print;
use crate::commands::bundle::{self, Packed};
use crate::commands::repro::folder;
use crate::model::exit;
use crate::project::Project;
use crate::report::text::for_log;

/// Pack the evidence of a crash for a vendor, with no source, binary, core or secret
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ci-orch bundle 9f2c41d07be3 -o crash.tar.gz")]
pub struct Args {
    /// The crash's signature, or its first digits
    signature: String,
    /// The archive to write: .tar.gz, .tar or .zip
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// A report's folder, such as one downloaded from CI [default: the newest run with this crash]
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    /// Add the reproducer that `ci-orch repro` wrote to this folder, kernel source and data included
    #[arg(long, value_name = "DIR")]
    repro: Option<PathBuf>,
}

pub fn run(args: Args, global: &Global) -> Result<u8> {
    let project = Project::load(global.matrix.as_deref())?;
    let mut files = bundle::gather(&project, &args.signature, args.from.as_deref())?;
    let reproducer = args.repro.as_ref().map(|path| folder::read(path, &project.secrets)).transpose()?;
    files.extend(
        reproducer.into_iter().flatten().map(|(name, bytes)| Packed { name: format!("repro/{name}"), bytes }),
    );
    bundle::write(&files, &args.output)?;
    let mut listing = format!("Packed into {}:\n", args.output.display());
    for file in &files {
        listing += &format!("  {:>10}  {}\n", HumanBytes(file.bytes.len() as u64).to_string(), file.name);
    }
    listing += match args.repro {
        Some(_) => "Its reproducer holds kernel source and data, and it holds no secret. ",
        None => "It holds no source file, binary, core or secret. ",
    };
    listing += "The output is as the tests printed it: read it before you send it.\n";
    print(&for_log(&listing));
    Ok(exit::OK)
}
