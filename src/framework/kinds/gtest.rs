//! GoogleTest: listed as JSON, run in batches, read by its `[ RUN      ]` lines.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;

use crate::config::suite::Suite;
use crate::framework::case::Case;
use crate::framework::host::{FileKind, ListError, ListProcess, SuiteHost};
use crate::framework::interface::{
    BatchCommand, BatchFiles, BatchFramework, FoundTests, Framework, TestCommand, WantedCases,
};
use crate::framework::lines::after;
use crate::framework::listing;
use crate::framework::status::ReportedStatus;
use crate::framework::transcript::{Mark, MarkKind, MarkReader};
use crate::model::case::Command;
use crate::model::outcome::Status;
use crate::model::text::{file_name, shell_line};

const ENDS: [(&str, Status); 3] =
    [("[       OK ] ", Status::Pass), ("[  FAILED  ] ", Status::Fail), ("[  SKIPPED ] ", Status::Skip)];

const SIGNS: [char; 4] = [':', '-', '*', '\n'];
/// From this many tests on, a filter's length costs time.
const LONG_FILTER: usize = 2_000;
/// Every pattern is tried on every test of the binary, while plain names are looked up.
const LEAST_FOR_A_PATTERN: usize = 50;

pub struct GoogleTest;

impl Framework for GoogleTest {
    fn list(
        &self,
        suite: &Suite,
        host: &dyn SuiteHost,
        process: &mut dyn ListProcess,
    ) -> Result<FoundTests, ListError> {
        let (path, file) =
            (listing::checked_path(suite, host, Some(FileKind::Program))?, process.file("json"));
        let command =
            base(suite).args(["--gtest_list_tests", &format!("--gtest_output=json:{}", file.display())]);
        listing::parse_output(process.run(&command, &file)?, path, host, |list| parse_list(list, suite))
    }

    fn command(&self, suite: &Suite, case: &Case, _: &dyn SuiteHost) -> Result<TestCommand> {
        Ok(plain_command(suite, &case.name).into())
    }

    fn batches(&self) -> Option<&dyn BatchFramework> {
        Some(self)
    }

    fn has_death_tests(&self) -> bool {
        true
    }
}

impl BatchFramework for GoogleTest {
    fn batch_command(
        &self,
        suite: &Suite,
        wanted: WantedCases,
        files: &BatchFiles,
        host: &dyn SuiteHost,
    ) -> Result<BatchCommand> {
        // A pattern could match tests that the user's own filter kept out of the listing.
        let is_narrowed = host.variables().env.contains_key("GTEST_FILTER")
            || suite.args.iter().any(|arg| arg.contains("gtest_filter") || arg.contains("gtest_flagfile"));
        let filter = match is_narrowed {
            true => filter(wanted.places.iter().map(|&place| &*wanted.listed[place].name)),
            false => short_filter(wanted.listed, wanted.places),
        };
        let report =
            (wanted.places.len() == 1).then(|| format!("--gtest_output=json:{}", files.report.display()));
        let command =
            base(suite).args([format!("--gtest_flagfile={}", files.request.display())]).args(report);
        Ok(BatchCommand { command, request: filter + "\n" })
    }

    fn reader<'c>(&self, wanted: WantedCases<'c>) -> MarkReader<'c> {
        reader(wanted.listed, wanted.places)
    }

    fn plain_line(&self, suite: &Suite, case: &Case) -> String {
        shell_line(&plain_command(suite, &case.name).argv)
    }

    /// A short filter can select a range of names.
    fn sorts_by_name(&self, waiting: usize) -> bool {
        waiting >= LONG_FILTER
    }

    fn with_reason(&self, reported: ReportedStatus, output: &[u8]) -> ReportedStatus {
        match reported.status {
            Status::Pass => reported,
            status => ReportedStatus::new(status, reason(output).unwrap_or_default()),
        }
    }

    fn printed_nothing(&self, output: &[u8]) -> bool {
        let mut lines = output.split_inclusive(|&byte| byte == b'\n').skip(1);
        lines.next().is_some_and(|line| line.starts_with(ENDS[0].0.as_bytes())) && lines.next().is_none()
    }

    fn read_report(&self, report: &str) -> Option<ReportedStatus> {
        parse_report(report)
    }
}

#[derive(Deserialize)]
struct GtestJson<'t> {
    #[serde(borrow, default)]
    testsuites: Vec<GtestGroup<'t>>,
}

#[derive(Deserialize)]
struct GtestGroup<'t> {
    #[serde(borrow)]
    name: Cow<'t, str>,
    #[serde(borrow, default)]
    testsuite: Vec<GtestEntry<'t>>,
}

#[derive(Deserialize)]
struct GtestEntry<'t> {
    #[serde(borrow)]
    name: Cow<'t, str>,
}

/// Options go by variable, since an older GoogleTest ignores those but refuses a flag that it does not know.
fn base(suite: &Suite) -> Command {
    let mut command = Command::new(&suite.path).args(&suite.args).env("GTEST_FAIL_FAST", "1");
    let unwanted = ["GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX", "GTEST_BRIEF", "GTEST_REPEAT", "GTEST_OUTPUT"];
    command.env.extend(unwanted.map(|name| (name.to_owned(), None)));
    command.args(["--gtest_color=no"])
}

fn plain_command(suite: &Suite, name: &str) -> Command {
    Command::new(&suite.path).args(&suite.args).args([filter([name])])
}

/// A filter has no escapes, so its own signs become wildcards.
fn pattern_for(name: &str) -> String {
    name.replace(SIGNS, "?")
}

/// The flag that selects these tests.
fn filter<'n>(names: impl IntoIterator<Item = &'n str>) -> String {
    let patterns: Vec<_> = names.into_iter().map(pattern_for).collect();
    format!("--gtest_filter={}", patterns.join(":"))
}

/// The flag that selects `wanted` among `cases`, which must be all that the binary has.
///
/// GoogleTest copies its filter for every test, so a long one takes quadratic time. A prefix that only
/// wanted tests have becomes one pattern, so a range of sorted names needs a few dozen.
fn short_filter(cases: &[Case], wanted: &[usize]) -> String {
    if wanted.len() < LONG_FILTER {
        return filter(wanted.iter().map(|&case| cases[case].name.as_str()));
    }
    let mut sorted: Vec<(&str, bool)> = cases.iter().map(|case| (case.name.as_str(), false)).collect();
    wanted.iter().for_each(|&case| sorted[case].1 = true);
    sorted.sort_unstable();

    let (mut patterns, mut start) = (Vec::new(), 0);
    for run in sorted.chunk_by(|one, next| one.1 == next.1) {
        // No other unwanted name shares more with the run's names than these two do.
        let neighbours = [sorted[..start].last(), sorted.get(start + run.len())];
        start += run.len();
        let own_prefix = |name| own_prefix(name, neighbours.iter().flatten().map(|(other, _)| *other));
        for group in
            run.chunk_by(|one, next| own_prefix(one.0) == own_prefix(next.0)).filter(|group| group[0].1)
        {
            match own_prefix(group[0].0).filter(|_| group.len() >= LEAST_FOR_A_PATTERN) {
                Some(prefix) => patterns.push(format!("{prefix}*")),
                None => patterns.extend(group.iter().map(|(name, _)| pattern_for(name))),
            }
        }
    }
    format!("--gtest_filter={}", patterns.join(":"))
}

/// The shortest start of `name` that none of `others` has, if a filter can spell it.
fn own_prefix<'n, 'o>(name: &'n str, others: impl Iterator<Item = &'o str>) -> Option<&'n str> {
    let shared = |other: &str| name.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let length = others.map(|other| shared(other) + 1).max().unwrap_or(0);
    name.get(..length).filter(|prefix| !prefix.contains(SIGNS) && !prefix.contains('?'))
}

pub fn parse_list(json: &str, suite: &Suite) -> Result<Vec<Case>, String> {
    let report: GtestJson<'_> = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let run_disabled = suite.args.iter().any(|arg| arg.starts_with("--gtest_also_run_disabled_tests"))
        || suite.env.get("GTEST_ALSO_RUN_DISABLED_TESTS").is_some_and(|value| value != "0");
    let mut cases = Vec::with_capacity(report.testsuites.iter().map(|group| group.testsuite.len()).sum());
    let mut last_family: Option<Arc<str>> = None;
    for group in &report.testsuites {
        let group_name = unmangle(&group.name);
        for test in &group.testsuite {
            let test_name = unmangle(&test.name);
            let family = family(&group_name, &test_name);
            if last_family.as_deref() != family.as_deref() {
                last_family = family.map(Arc::from);
            }
            let is_disabled = |name: &str| name.starts_with("DISABLED_") || name.contains("/DISABLED_");
            let name = [&*group_name, ".", &*test_name].concat();
            let case = if !run_disabled && (is_disabled(&group_name) || is_disabled(&test_name)) {
                Case::settled(name, ReportedStatus::new(Status::Skip, "disabled"))
            } else {
                Case::batched(name)
            };
            cases.push(case.in_family(last_family.clone()));
        }
    }
    Ok(cases)
}

/// Where `char` is signed, GoogleTest escapes each byte of a UTF-8 name as a character of its own.
fn unmangle(name: &str) -> Cow<'_, str> {
    if name.is_ascii() {
        return name.into();
    }
    let bytes: Option<Vec<u8>> = name.chars().map(|c| u8::try_from(c).ok()).collect();
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map_or(name.into(), Cow::Owned)
}

/// `Suite.Case`, for `Prefix/Suite.Case/3` and for `Prefix/Suite/int.Case`.
pub(super) fn family(group: &str, test: &str) -> Option<String> {
    let (group, test) = match test.split_once('/') {
        Some((test, _)) => (group, test),
        None => (group.rsplit_once('/')?.0, test),
    };
    Some(format!("{}.{test}", group.rsplit('/').next()?))
}

/// Reads the lines of a process that was asked for `wanted`, which are places in `cases`.
pub fn reader<'r>(cases: &'r [Case], wanted: &[usize]) -> MarkReader<'r> {
    let places: HashMap<&str, usize> = wanted.iter().map(|&case| (&*cases[case].name, case)).collect();
    // An old GoogleTest goes on after a failure, with tests that no longer count.
    let mut in_some_test = false;
    Box::new(move |line, running| {
        let mark = |kind| Some(Mark { keep: line.len(), kind });
        let Some(running) = running else {
            if let Some((_, name)) = after(line, "[ RUN      ] ") {
                in_some_test = true;
                return mark(MarkKind::Start(*places.get(&*name)?));
            }
            if line.starts_with(b"Note: Google Test filter = ") {
                return mark(MarkKind::Noise);
            }
            in_some_test = in_some_test && ENDS.iter().all(|(words, _)| after(line, words).is_none());
            let place = line.trim_ascii_end().strip_suffix(b": Failure").filter(|_| !in_some_test)?;
            let place = String::from_utf8_lossy(place);
            return mark(MarkKind::OutsideFailure(format!(
                "a set-up or tear-down failed outside any test, at {}",
                file_name(&place)
            )));
        };
        let (_, status) = ENDS.iter().find(|(words, _)| {
            after(line, words).is_some_and(|(_, rest)| {
                let after_name = rest.strip_prefix(&cases[running].name);
                after_name.is_some_and(|rest| {
                    rest.is_empty() || rest.starts_with(" (") || rest.starts_with(", where ")
                })
            })
        })?;
        in_some_test = false;
        mark(MarkKind::End((*status).into()))
    })
}

/// The first failed assertion or skip in a test's output.
pub fn reason(output: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(output);
    let mut lines =
        text.lines().skip_while(|line| !line.ends_with(": Failure") && !line.ends_with(": Skipped"));
    let place = lines.next()?.rsplit_once(": ")?.0.rsplit('/').next()?;
    let words: Vec<_> = lines
        .take_while(|line| !line.starts_with("[  ") && !line.ends_with(": Failure"))
        .take(5)
        .map(str::trim)
        .collect();
    Some(format!("{place}: {}", words.join(" ")))
}

/// The status of the one test of a process, from its JSON report.
fn parse_report(json: &str) -> Option<ReportedStatus> {
    let report: serde_json::Value = serde_json::from_str(json).ok()?;
    let test = report.pointer("/testsuites/0/testsuite/0")?;
    // A test that never began has the date of second zero.
    let began = !test["timestamp"].as_str().is_some_and(|date| date.starts_with("19"));
    Some(match test.pointer("/failures/0/failure").and_then(|failure| failure.as_str()) {
        Some(failure) => ReportedStatus::fail(failure.replace('\n', " ")),
        None if !began => ReportedStatus::new(Status::Skip, "the binary's global set-up skipped it"),
        None if test["result"] == "SKIPPED" || test["status"] != "RUN" => Status::Skip.into(),
        None => Status::Pass.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_share_a_family() {
        for (group, test) in
            [("Small/Sum", "Adds/3"), ("Sum", "Adds/x"), ("Sum/0", "Adds"), ("My/Sum/int", "Adds")]
        {
            assert_eq!(family(group, test).as_deref(), Some("Sum.Adds"));
        }
        assert_eq!(family("Sum", "Adds"), None);
    }

    #[test]
    fn a_word_of_the_tests_own_is_something() {
        let quiet = |own: &str| {
            GoogleTest.printed_nothing(format!("[ RUN      ] A.b\n{own}[       OK ] A.b (0 ms)\n").as_bytes())
        };
        assert_eq!([quiet(""), quiet("word"), quiet("line\n")], [true, false, false]);
    }

    #[test]
    fn a_pattern_stands_only_for_tests_that_are_all_wanted() {
        let mut names: Vec<String> = (0..6000).map(|n| format!("S{}.c/{}", n / 70, n % 70)).collect();
        names.sort();
        let cases: Vec<_> = names.iter().cloned().map(Case::batched).collect();
        let mut random = fastrand::Rng::with_seed(4);
        for holes in [0, 0, 3, 40, 1500] {
            let mut wanted: Vec<usize> = (random.usize(..1000)..random.usize(5000..=6000)).collect();
            (0..holes).for_each(|_| _ = wanted.remove(random.usize(..wanted.len())));
            let flag = short_filter(&cases, &wanted);
            let patterns: Vec<&str> = flag.strip_prefix("--gtest_filter=").unwrap().split(':').collect();
            let selects = |name: &str, pattern: &str| {
                pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start))
            };
            let selected = (0..names.len())
                .filter(|&case| patterns.iter().any(|pattern| selects(&names[case], pattern)));
            assert_eq!(selected.collect::<Vec<_>>(), wanted);
            assert!(holes > 0 || patterns.len() < 200, "{flag}");
        }
        assert_eq!(short_filter(&cases, &Vec::from_iter(0..6000)), "--gtest_filter=*");
    }

    #[test]
    fn a_failure_between_or_after_tests_is_no_tests() {
        let cases = ["A.b", "A.c"].map(|name| Case::batched(name.into()));
        let passes = "[ RUN      ] A.b\n[       OK ] A.b (0 ms)\n";
        let fails = "[ RUN      ] A.c\nt.cc:1: Failure\n[  FAILED  ] A.c (0 ms)\n";
        let uncounted = "[ RUN      ] A.d\nt.cc:2: Failure\n[  FAILED  ] A.d (0 ms)\n";
        let outside = "src/t.cc:3: Failure\nleaked\n";
        for (parts, is_outside) in [
            ([passes, fails, uncounted], false),
            ([passes, fails, outside], true),
            ([fails, uncounted, outside], true),
            ([outside, passes, fails], true),
        ] {
            let mut transcript = crate::framework::transcript::Transcript::new(reader(&cases, &[0, 1]));
            transcript.feed(parts.concat().as_bytes(), Default::default());
            assert_eq!(
                transcript.outside_failure().map(|why| why.ends_with("at t.cc:3")),
                is_outside.then_some(true)
            );
            let (segments, rest) = transcript.finish(Default::default());
            let kept = [&segments.last().unwrap().output[..], &rest].concat();
            assert_eq!(String::from_utf8_lossy(&kept).contains("leaked"), is_outside, "{parts:?}");
        }
    }

    #[test]
    fn only_the_running_test_can_end() {
        let cases = [Case::batched("A.b".into())];
        let mut read = reader(&cases, &[0]);
        let mut kind = |line: &str| read(line.as_bytes(), Some(0)).map(|mark| mark.kind);
        assert_eq!(kind("no newline[       OK ] A.b (0 ms)\n"), Some(MarkKind::End(Status::Pass.into())));
        assert_eq!(
            kind("[  FAILED  ] A.b, where GetParam() = 1 (0 ms)\n"),
            Some(MarkKind::End(Status::Fail.into()))
        );
        assert_eq!(kind("[       OK ] A.bc (0 ms)\n"), None);
    }
}
