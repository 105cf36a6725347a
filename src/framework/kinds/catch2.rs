//! Catch2: listed as XML, run a process a test, read by its closing totals, since exit codes differ by version.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use crate::config::suite::Suite;
use crate::framework::case::{Case, CasePlan};
use crate::framework::host::{FileKind, ListError, ListProcess, SuiteHost};
use crate::framework::interface::{FoundTests, Framework};
use crate::framework::status::ReportedStatus;
use crate::framework::{listing, xml};
use crate::model::case::Command;
use crate::model::outcome::Status;

static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m").expect("a valid pattern"));

pub struct Catch2;

/// The rule of a test that is meant to fail. Catch2 reports its pass as a failure.
struct ShouldFail;

impl Framework for Catch2 {
    fn list(
        &self,
        suite: &Suite,
        host: &dyn SuiteHost,
        process: &mut dyn ListProcess,
    ) -> Result<FoundTests, ListError> {
        let (path, file) =
            (listing::checked_path(suite, host, Some(FileKind::Program))?, process.file("xml"));
        let mut output = process.run(&list_command(suite, &file), &file)?;
        if is_version_2(&output.printed) {
            output = process.run(&listing::redirected(names_command(suite), &file), &file)?;
            if let Some(names) = &output.list {
                return Ok(parse_names(names, suite).into());
            }
        }
        listing::parse_output(output, path, host, |list| parse_list(list, suite))
    }

    fn judge(&self, case: &Case, code: i32, output: &[u8]) -> ReportedStatus {
        judge(case.rules(), code, output)
    }
}

fn list_command(suite: &Suite, xml: &Path) -> Command {
    Command::new(&suite.path)
        .args(&suite.args)
        .args(["--list-tests", "--order", "decl", "--reporter", "xml", "--out"])
        .args([xml.display().to_string()])
}

/// Catch2 2 ignores the reporter when it lists, and prints a table that wraps long names.
fn is_version_2(listing_output: &[u8]) -> bool {
    let text = String::from_utf8_lossy(listing_output);
    text.contains("All available test cases:") || text.contains("Matching test cases:")
}

/// For Catch2 2. It prints the names, and exits with their number.
fn names_command(suite: &Suite) -> Command {
    Command::new(&suite.path).args(&suite.args).args(["--list-test-names-only"])
}

fn parse_names(text: &str, suite: &Suite) -> Vec<Case> {
    let case = |line: &str| {
        let quoted = line.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        case(suite, quoted.filter(|name| name.starts_with('#')).unwrap_or(line), None)
    };
    text.lines().filter(|line| !line.is_empty()).map(case).collect()
}

fn case(suite: &Suite, name: &str, rules: Option<ShouldFail>) -> Case {
    // Only the console's reporter lets a test's own output through as it comes.
    let command =
        Command::new(&suite.path).args(&suite.args).args([escape(name), "--reporter=console".into()]);
    Case::planned(
        name.to_owned(),
        CasePlan { command, rules: rules.map(|rules| Arc::new(rules) as _), ..CasePlan::default() },
    )
}

pub fn parse_list(text: &str, suite: &Suite) -> Result<Vec<Case>, String> {
    let document = xml::parse(text)?;
    let tests = document.root_element().children().filter(|node| node.has_tag_name("TestCase"));
    let read = |test: roxmltree::Node<'_, '_>| {
        let text = |tag| test.descendants().find(|node| node.has_tag_name(tag)).and_then(|node| node.text());
        let name = text("Name").ok_or("a test has no name")?;
        let should_fail = text("Tags").is_some_and(|tags| tags.contains("[!shouldfail]"));
        // The instances of a template test are called `NAME - TYPE`.
        let family = name.split_once(" - ").map(|(family, _)| family).zip(text("Line"));
        let family = family.map(|(family, line)| format!("{family}:{line}").into());
        Ok(case(suite, name, should_fail.then_some(ShouldFail)).in_family(family))
    };
    tests.map(read).collect()
}

/// A test spec that matches this name.
fn escape(name: &str) -> String {
    let mut spec = String::new();
    // This prefix negates a spec even where it is escaped.
    let name =
        name.strip_prefix("exclude:").map_or_else(|| name.to_owned(), |rest| format!("*xclude:{rest}"));
    for (at, c) in name.char_indices() {
        if "\\,[]\"".contains(c) || (at == 0 && "-~/".contains(c)) {
            spec.push('\\');
        }
        spec.push(c);
    }
    spec
}

fn judge(should_fail: Option<&ShouldFail>, code: i32, output: &[u8]) -> ReportedStatus {
    let text = String::from_utf8_lossy(output);
    let text = COLOUR.replace_all(&text, "");
    let is_total = |line: &&str| line.starts_with("test cases:") || line.starts_with("All tests passed");
    let Some(totals) = text.lines().rfind(is_total) else {
        return ReportedStatus::fail(format!("it exited with code {code} before Catch2 gave a verdict"));
    };
    let has = |what: &str| {
        totals
            .split('|')
            .any(|count| count.trim().split_once(' ').is_some_and(|(n, rest)| n != "0" && rest == what))
    };
    let first = |word: &str| {
        let mut lines =
            text.lines().skip_while(|line| !line.ends_with(word)).take_while(|line| !line.is_empty());
        let place = lines.next().and_then(|line| line.rsplit('/').next()).unwrap_or_default();
        lines.take(4).fold(place.to_owned(), |reason, line| reason + " " + line.trim())
    };
    if has("failed") && should_fail.is_some() {
        ReportedStatus::new(Status::XPass, "it is tagged [!shouldfail], and passed")
    } else if has("failed") {
        ReportedStatus::fail(first("FAILED:"))
    } else if has("skipped") && !has("passed") && matches!(code, 0 | 4) {
        ReportedStatus::new(Status::Skip, first("SKIPPED:"))
    } else if code != 0 {
        ReportedStatus::fail(format!("it exited with code {code} after Catch2's verdict"))
    } else if has("failed as expected") {
        Status::XFail.into()
    } else {
        Status::Pass.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_is_listed_by_its_names() {
        assert!(is_version_2(b"All available test cases:\n  a\n1 test case\n") && !is_version_2(b""));
        let suite: Suite = serde_json::from_str(r#"{"kind": "catch2", "path": "t"}"#).unwrap();
        let cases = parse_names("a, b\n\"#1\"\n", &suite);
        assert_eq!(
            cases.iter().map(|case| &*case.plan().command.argv[1]).collect::<Vec<_>>(),
            [r"a\, b", "#1"]
        );
    }
}
