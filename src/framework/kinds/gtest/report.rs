//! GoogleTest's JSON, which lists its tests, or gives their results.

use std::borrow::Cow;

use serde::Deserialize;

use crate::framework::interface::BatchReport;
use crate::framework::status::ReportedStatus;
use crate::model::outcome::Status;

#[derive(Deserialize)]
pub struct GtestJson<'t, Entry> {
    #[serde(borrow, default = "Vec::new")]
    pub testsuites: Vec<GtestGroup<'t, Entry>>,
}

#[derive(Deserialize)]
pub struct GtestGroup<'t, Entry> {
    #[serde(borrow)]
    pub name: Cow<'t, str>,
    #[serde(default = "Vec::new")]
    pub testsuite: Vec<Entry>,
}

#[derive(Deserialize)]
pub struct ListedTest<'t> {
    #[serde(borrow)]
    pub name: Cow<'t, str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EndedTest {
    name: String,
    status: String,
    result: String,
    timestamp: String,
    /// From 1.12 on.
    line: Option<i64>,
    failures: Vec<GtestFailure>,
}

#[derive(Deserialize)]
struct GtestFailure {
    failure: String,
}

/// Where `char` is signed, GoogleTest escapes each byte of a UTF-8 name as a character of its own.
pub fn unmangle(name: &str) -> Cow<'_, str> {
    if name.is_ascii() {
        return name.into();
    }
    let bytes: Option<Vec<u8>> = name.chars().map(|c| u8::try_from(c).ok()).collect();
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map_or(name.into(), Cow::Owned)
}

pub fn parse_report(json: &str) -> Option<BatchReport> {
    // GoogleTest 1.11 and 1.12 leave out the comma before the failures of the whole program.
    let json = json.replace("\n    }    {\n", "},{");
    let json: GtestJson<'_, EndedTest> = serde_json::from_str(&json).ok()?;
    let mut report = BatchReport::default();
    for (group, test) in
        json.testsuites.iter().flat_map(|group| group.testsuite.iter().map(move |it| (group, it)))
    {
        let status = match test.failures.first() {
            Some(first) => ReportedStatus::fail(first.failure.replace('\n', " ")),
            // A test that never began has the date of second zero.
            None if test.timestamp.starts_with("19") => {
                ReportedStatus::new(Status::Skip, "a set-up that tests share skipped it")
            }
            None if test.result == "SKIPPED" || test.status != "RUN" => Status::Skip.into(),
            None => Status::Pass.into(),
        };
        report.has_every_failure |= test.line.is_some();
        if test.name.is_empty() {
            let why = status.message.as_ref().filter(|_| status.is_failure());
            let why = why.map(|why| format!("a set-up or tear-down failed outside any test: {why}"));
            report.outside_failure = report.outside_failure.or(why);
            continue;
        }
        // Two tests of one name run together.
        let name = format!("{}.{}", unmangle(&group.name), unmangle(&test.name));
        if report.statuses.get(&name).is_none_or(|twin| twin.status < status.status) {
            report.statuses.insert(name, status);
        }
    }
    Some(report)
}
