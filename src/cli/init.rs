//! `ci-orch init`.

mod entry;
mod runtimes;
mod suites;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::entry::{Entry, scalar};
use self::runtimes::STARTER_PINS;
use super::global::Global;
use super::output::print;
use crate::model::exit::{self, UsageError};
use crate::model::text::shell_word;
use crate::project::shown;
use crate::report::text::for_log;

const STARTER_MATRIX: &str = include_str!("../../matrix.yaml");

const OWN_SUITE_HINT: &str = "
  # Your own tests go here. The kinds are commands, gtest, ctest, lit, pytest, catch2 and piglit.
  # unit:
  #   kind: gtest
  #   path: build/unit_tests
";

/// Write a matrix for the test suites and runtimes found here
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ci-orch init\n  ci-orch run --backend fpgaemu")]
pub struct Args {
    /// Replace the matrix if there is one. A pin file is never replaced
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args, global: &Global) -> Result<u8> {
    let file = global.matrix.clone().unwrap_or_else(|| PathBuf::from("matrix.yaml"));
    if file.exists() && !args.force {
        return Err(UsageError(format!(
            "{} exists already; `ci-orch init --force` replaces it",
            shown(&file)
        ))
        .into());
    }
    let folder = file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", shown(folder)))?;
    let folder = folder.canonicalize()?;

    let (starter_backends, starter_suites) = STARTER_MATRIX.split_once("\nsuites:\n").unwrap_or_default();
    let pins = runtimes::pins(&folder);
    let mut text = match &pins.own_backends[..] {
        [] => starter_backends.to_owned(),
        _ => "version: 1\n\nbackends:".to_owned(),
    };
    if pins.file != "dependencies.json" {
        text = text.replacen("version: 1\n", &format!("version: 1\npins: {}\n", scalar(&pins.file)), 1);
    }
    let first_backend = pins.own_backends.first().map_or("fpgaemu", |entry| &entry.name).to_owned();
    let backends = add(&mut text, pins.own_backends.into_iter().chain(runtimes::on_host()));
    // The starter's second suite needs the emulator.
    let smoke =
        starter_suites.split_inclusive("\n\n").next().unwrap_or_default().trim_end().to_owned() + "\n";
    let mut suites_text = if text.contains("[fpga]") { starter_suites.to_owned() } else { smoke };
    let suites = add(&mut suites_text, suites::find(&folder));
    text += &format!("\nsuites:\n{suites_text}{}", if suites.is_empty() { OWN_SUITE_HINT } else { "" });

    let mut written = vec![(file.clone(), &*text)];
    written.extend(pins.is_new.then(|| (folder.join(&pins.file), STARTER_PINS)));
    for (kind, found) in [("backend", &backends), ("suite", &suites)] {
        found.iter().for_each(|found| print(&format!("found {kind} {}\n", for_log(found))));
    }
    for (file, text) in written {
        fs::write(&file, text).with_context(|| format!("cannot write {}", shown(&file)))?;
        print(&format!("wrote {}\n", shown(&file)));
    }
    let named = global.matrix.iter().map(|file| format!(" --matrix {}", shell_word(&file.to_string_lossy())));
    print(&format!("\nNext: ci-orch run{} --backend {first_backend}\n", named.collect::<String>()));
    Ok(exit::OK)
}

/// Adds entries to a section of the matrix under names that it lacks, and describes each.
fn add(section: &mut String, entries: impl IntoIterator<Item = Entry>) -> Vec<String> {
    let mut added = Vec::new();
    for Entry { name, what, keys } in entries {
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let plain = Some(plain.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("tests");
        let names = (1..).map(|n| if n == 1 { plain.to_owned() } else { format!("{plain}-{n}") });
        let mut free =
            names.filter(|name| !section.lines().any(|line| line == format!("  {}:", scalar(name))));
        let name = free.next().unwrap_or_default();
        *section += &format!("\n  {}:\n", scalar(&name));
        section.extend(keys.iter().map(|key| format!("    {key}\n")));
        added.push(format!("{name}: {what}"));
    }
    added
}
