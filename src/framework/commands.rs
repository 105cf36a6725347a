//! Plain commands: exit 0 passes, and exit 77 skips.

use super::{Case, Plan, Verdict};
use crate::config::values::CommandLine;
use crate::model::attempt::Status;
use crate::model::case::Command;
use crate::model::text::shell_line;

pub fn case(name: String, line: &CommandLine, args: &[String]) -> Case {
    let command = match line {
        CommandLine::Shell(text) if !args.is_empty() => {
            Command::new(CommandLine::Shell(format!("{} {}", text.trim_end(), shell_line(args))).argv())
        }
        _ => Command::new(line.argv()).args(args),
    };
    Case::planned(name, Plan { command, ..Plan::default() })
}

/// The words of a command, or of the line that it gives to a shell.
pub fn words(command: &Command) -> Vec<String> {
    match command.argv.as_slice() {
        [_, flag, line] if flag == "-c" => shlex::split(line).unwrap_or_default(),
        argv => argv.to_vec(),
    }
}

pub fn judge(code: i32) -> Verdict {
    match code {
        0 => Status::Pass.into(),
        77 => Status::Skip.into(),
        _ => Status::Fail.into(),
    }
}

/// Splits a glob into the folder before its first wildcard, and the pattern within that folder.
pub fn split_glob(glob: &str) -> (&str, &str) {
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
