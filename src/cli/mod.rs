//! The command line: a command a file.

mod baseline;
mod bisect;
mod bundle;
mod daemon;
mod generate;
mod init;
mod issues;
mod matrix;
mod pins;
mod progress;
mod quarantine;
mod replay;
mod run;
mod status;
mod triage;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::model::exit::{self, UsageError};

#[derive(Parser)]
#[command(name = "ci-orch", version, about)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

// A doc comment here would become the help text of the whole program.
#[derive(clap::Args)]
pub struct Global {
    /// The matrix [default: matrix.yaml, here or in a parent folder]
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    pub matrix: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Generate(generate::Args),
    Baseline(baseline::Args),
    Bisect(bisect::Args),
    Bundle(bundle::Args),
    Daemon(daemon::Args),
    Init(init::Args),
    Issues(issues::Args),
    Matrix(matrix::Args),
    Pins(pins::Args),
    Quarantine(quarantine::Args),
    Replay(replay::Args),
    Status(status::Args),
    Triage(triage::Args),
}

/// Runs ci-orch with this process's arguments.
pub fn main() -> ExitCode {
    // ci-orch starts itself for work that must not share its process.
    if let Some(code) = crate::sandbox::child_main().or_else(crate::backend::child_main) {
        return code;
    }
    let Cli { global, command } = Cli::parse();
    let result = match command {
        Command::Run(args) => run::run(args, &global),
        Command::Generate(args) => generate::run(args, &global),
        Command::Baseline(args) => baseline::run(args, &global),
        Command::Bisect(args) => bisect::run(args, &global),
        Command::Bundle(args) => bundle::run(args, &global),
        Command::Daemon(args) => daemon::run(args, &global),
        Command::Init(args) => init::run(args, &global),
        Command::Issues(args) => issues::run(args, &global),
        Command::Matrix(args) => matrix::run(args, &global),
        Command::Pins(args) => pins::run(args, &global),
        Command::Quarantine(args) => quarantine::run(args, &global),
        Command::Replay(args) => replay::run(args, &global),
        Command::Status(args) => status::run(args, &global),
        Command::Triage(args) => triage::run(args, &global),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        warn(&format!("error: {error:#}\n"));
        if error.is::<UsageError>() { exit::USAGE } else { exit::COULD_NOT_TEST }
    }))
}

/// Writes to standard output. A reader that has gone away must not change what ci-orch does.
fn print(text: &str) {
    let _ = std::io::stdout().lock().write_all(text.as_bytes());
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"));
    Ok(())
}

/// Writes to standard error, as [`print`] does to standard output.
fn warn(text: &str) {
    let _ = std::io::stderr().lock().write_all(text.as_bytes());
}
