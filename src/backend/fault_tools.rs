//! Describes a vendor's tools for faults on the device. `exec/` runs them.

use std::path::Path;

use regex::Regex;

use crate::model::case::Env;

pub struct FaultTools {
    /// The variable that names the toolkit's folder, and where that usually is.
    pub toolkit: (&'static str, &'static str),
    /// How the name of the library in which a test waits for a kernel begins.
    pub driver_library: &'static str,
    /// Whether a test's output reports a fault in a kernel.
    pub mentions_fault: fn(&str) -> bool,
    /// A finding from a test's own output, which saves the second run.
    pub read_assert: fn(&str) -> Option<String>,
    pub sanitizer: &'static str,
    pub sanitizer_args: &'static [&'static str],
    /// The variables that have a process dump its GPU into a folder.
    pub dump_variables: fn(DumpTrigger, &Path) -> Env,
    /// The gdb that reads such a dump.
    pub debugger: &'static str,
    /// What to tell it, given the dump.
    pub debugger_commands: fn(&Path) -> Vec<String>,
    /// A finding from what it printed.
    pub read_dump: fn(&str) -> Option<String>,
}

#[derive(Clone, Copy)]
pub enum DumpTrigger {
    Fault,
    /// A write to a pipe that the process makes in the folder.
    Pipe,
}

pub const LONGEST_FINDING: usize = 400;

/// The groups of the first match.
pub fn groups<'t, const N: usize>(pattern: &str, text: &'t str) -> Option<[&'t str; N]> {
    let found = Regex::new(pattern).ok()?.captures(text)?;
    Some(std::array::from_fn(|index| found.get(index + 1).map_or("", |group| group.as_str().trim())))
}

/// For example `misaligned address in kernel scale, at a.cu:7`.
pub fn finding(what: &str, kernel: &str, place: &str) -> String {
    let kernel = kernel.replace("(anonymous namespace)::", "");
    let kernel = kernel.trim_start_matches("void ").split('(').next().unwrap_or_default();
    // An assert names the function that holds it, which in a lambda has no name.
    let kernel = if matches!(kernel, "" | "operator") { "code" } else { kernel };
    let place = if place.is_empty() { String::new() } else { format!(", at {place}") };
    format!("{what} in kernel {kernel}{place}")
        .chars()
        .filter(|c| !c.is_control())
        .take(LONGEST_FINDING)
        .collect()
}
