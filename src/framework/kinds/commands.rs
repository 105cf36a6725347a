//! Plain commands: exit 0 passes, and exit 77 skips.

mod glob;

use anyhow::anyhow;

use crate::config::suite::Suite;
use crate::config::values::CommandLine;
use crate::framework::case::{Case, CasePlan};
use crate::framework::host::{ListError, ListProcess, SuiteHost};
use crate::framework::interface::{FoundTests, Framework};
use crate::framework::listing;
use crate::model::case::Command;
use crate::model::text::shell_line;

pub struct Commands;

impl Framework for Commands {
    fn list(
        &self,
        suite: &Suite,
        host: &dyn SuiteHost,
        _: &mut dyn ListProcess,
    ) -> Result<FoundTests, ListError> {
        let mut cases: Vec<_> =
            suite.tests.iter().map(|(name, line)| case(name.clone(), line, &suite.args)).collect();
        let mut warnings = Vec::new();
        if let Some(path) = &suite.path {
            let matches = glob::find(path, host)?;
            warnings = matches.warnings;
            for (name, program) in matches.programs {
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
        Ok(FoundTests { cases, warnings })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_reach_a_shell_line_quoted() {
        let case = case("t".into(), &CommandLine::Shell("./t\n".into()), &["a b".into()]);
        assert_eq!(case.plan().command.argv, ["/bin/sh", "-c", "./t 'a b'"]);
    }
}
