//! Plain commands: exit 0 passes, and exit 77 skips.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use crate::config::suite::Suite;
use crate::config::values::CommandLine;
use crate::framework::case::{Case, CasePlan};
use crate::framework::host::{FileKind, Host, ListError, ListProcess};
use crate::framework::interface::{FoundTests, Framework};
use crate::framework::listing;
use crate::model::case::Command;
use crate::model::text::shell_line;

pub struct Commands;

impl Framework for Commands {
    fn list(&self, suite: &Suite, host: &dyn Host, _: &mut dyn ListProcess) -> Result<FoundTests, ListError> {
        let mut cases: Vec<_> =
            suite.tests.iter().map(|(name, line)| case(name.clone(), line, &suite.args)).collect();
        if let Some(glob) = &suite.path {
            for (name, program) in programs(glob, host)? {
                if suite.tests.get(&name).is_some() {
                    return Err(anyhow!(
                        "`{name}` is both in `tests` and found by `path`; rename the one in `tests`"
                    )
                    .into());
                }
                cases.push(case(name, &CommandLine::Argv(vec![program.display().to_string()]), &suite.args));
            }
        }
        listing::add_named_sources(&mut cases, suite, host);
        Ok(cases.into())
    }
}

fn case(name: String, line: &CommandLine, args: &[String]) -> Case {
    let command = match line {
        CommandLine::Shell(text) if !args.is_empty() => {
            Command::new(CommandLine::Shell(format!("{} {}", text.trim_end(), shell_line(args))).argv())
        }
        _ => Command::new(line.argv()).args(args),
    };
    Case::planned(name, CasePlan { command, ..CasePlan::default() })
}

/// The programs that `glob` names, each with its path from the folder before the first wildcard.
fn programs(glob: &str, host: &dyn Host) -> Result<Vec<(String, PathBuf)>> {
    let whole = Path::new(glob);
    // The matrix's own folder may have a name that looks like a pattern.
    let own_part = whole.strip_prefix(host.matrix_dir()).ok().and_then(Path::to_str).unwrap_or(glob);
    let (folder, pattern) = match host.file_kind(whole) {
        Some(FileKind::Program | FileKind::Plain) => {
            return Ok(vec![(
                whole.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                whole.into(),
            )]);
        }
        Some(FileKind::Folder) => (glob, "*"),
        _ => split_glob(own_part),
    };
    let folder = host.matrix_dir().join(folder);
    let matcher = globset::GlobBuilder::new(pattern).literal_separator(true).build();
    let matcher =
        matcher.with_context(|| format!("its `path`, {own_part}, is not a glob"))?.compile_matcher();
    let depth = if pattern.contains("**") { 64 } else { pattern.matches('/').count() + 1 };
    let mut found = Vec::new();
    for path in host.walk(&folder, depth).paths {
        let name = path.strip_prefix(&folder).unwrap_or(&path);
        if matcher.is_match(name) && host.file_kind(&path) == Some(FileKind::Program) {
            found.push((name.to_string_lossy().into_owned(), path));
        }
    }
    if found.is_empty() {
        bail!("no executable file matches {own_part}; build the tests first, or mend `path`");
    }
    Ok(found)
}

/// Splits a glob into the folder before its first wildcard, and the pattern within that folder.
fn split_glob(glob: &str) -> (&str, &str) {
    let wildcard = glob.find(['*', '?', '[', '{']).unwrap_or(glob.len());
    glob.split_at(glob[..wildcard].rfind('/').map_or(0, |slash| slash + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_reach_a_shell_line_quoted() {
        let case = case("t".into(), &CommandLine::Shell("./t\n".into()), &["a b".into()]);
        assert_eq!(case.plan().command.argv, ["/bin/sh", "-c", "./t 'a b'"]);
    }

    #[test]
    fn a_glob_starts_at_its_first_wildcard() {
        assert_eq!(split_glob("build/t*/x"), ("build/", "t*/x"));
        assert_eq!(split_glob("*_test"), ("", "*_test"));
    }
}
