//! CTest: listed as JSON, with each test's command run directly and judged by its properties.

mod environment;
mod pattern;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::Value;

use self::environment::EnvironmentProperties;
use self::pattern::{Compiler, Patterns};
use super::gtest;
use crate::config::suite::Suite;
use crate::framework::case::{Case, CasePlan};
use crate::framework::host::{FileKind, ListError, ListProcess, SuiteHost};
use crate::framework::interface::{FoundTests, Framework, StreamJudge, TestCommand};
use crate::framework::listing;
use crate::framework::status::ReportedStatus;
use crate::model::case::{Command, Constraints, FOREVER};
use crate::model::outcome::Status;

pub struct Ctest;

impl Framework for Ctest {
    fn list(
        &self,
        suite: &Suite,
        host: &dyn SuiteHost,
        process: &mut dyn ListProcess,
    ) -> Result<FoundTests, ListError> {
        let (path, file) =
            (listing::checked_path(suite, host, Some(FileKind::Folder))?, process.file("json"));
        let command = listing::runner(suite, host, "ctest", &[], "CMake")?
            .args(&suite.args)
            .args(["--show-only=json-v1"]);
        let command = Command { cwd: Some(path.to_owned()), ..listing::redirected(command, &file) };
        let mut found = listing::parse_output(process.run(&command, &file)?, path, host, parse_list)?;
        listing::add_named_sources(&mut found.cases, suite, host);
        Ok(found)
    }

    fn command(&self, _: &Suite, case: &Case, host: &dyn SuiteHost) -> Result<TestCommand> {
        let Some(properties) = case.rules::<Properties>() else {
            bail!(case.plan().settled.as_ref().and_then(|status| status.message.clone()).unwrap_or_default());
        };
        let command = case.plan().command.clone();
        let folder = command.cwd.as_deref().unwrap_or(host.matrix_dir());
        if let Some(missing) =
            properties.required_files.iter().find(|file| host.file_kind(&folder.join(file)).is_none())
        {
            bail!("{missing} is among its REQUIRED_FILES, and is missing");
        }
        let (env, refused) = properties.environment.changes(&host.variables()).map_err(anyhow::Error::msg)?;
        let note = |name| format!("its ENVIRONMENT sets {name}, but the backend's value was kept");
        Ok(TestCommand {
            command: Command { env, ..command },
            notes: refused.into_iter().map(note).collect(),
        })
    }

    fn stream_judge<'c>(&self, case: &'c Case) -> Option<Box<dyn StreamJudge + 'c>> {
        Some(Box::new(PatternJudge::new(case.rules()?)))
    }

    fn writes_in_path(&self) -> bool {
        true
    }
}

/// The properties of one test that matter when it runs.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    will_fail: bool,
    skip_code: Option<i64>,
    pass: Patterns,
    fail: Patterns,
    skip: Patterns,
    timeout_after: Option<(Patterns, Duration)>,
    required_files: Vec<String>,
    pub environment: EnvironmentProperties,
}

#[derive(Deserialize)]
struct CtestJson {
    tests: Vec<CtestEntry>,
}

#[derive(Deserialize)]
struct CtestEntry {
    name: String,
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    properties: Vec<Property>,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    value: Value,
}

impl CtestEntry {
    fn get(&self, name: &str) -> &Value {
        self.properties
            .iter()
            .find(|property| property.name == name)
            .map_or(&Value::Null, |property| &property.value)
    }

    fn list(&self, name: &str) -> Vec<String> {
        strings(self.get(name))
    }
}

fn strings(value: &Value) -> Vec<String> {
    value.as_array().into_iter().flatten().filter_map(|item| item.as_str().map(str::to_owned)).collect()
}

/// Zero means no limit.
fn timeout(seconds: &Value) -> Option<Duration> {
    let limit = Duration::try_from_secs_f64(seconds.as_f64()?).unwrap_or_default();
    Some(if limit.is_zero() { FOREVER } else { limit.min(FOREVER) })
}

pub fn parse_list(json: &str) -> Result<Vec<Case>, String> {
    // A project's `TEST_INCLUDE_FILES` may print before the JSON starts.
    let start = if json.starts_with('{') { 0 } else { json.find("\n{").unwrap_or_default() };
    let CtestJson { mut tests } = serde_json::from_str(&json[start..]).map_err(|error| error.to_string())?;
    // Tests in different folders may share a name.
    let mut uses = HashMap::new();
    for test in &mut tests {
        let count = uses.entry(test.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            test.name = format!("{} ({count})", test.name);
        }
    }
    let by_fixture = |role| {
        let mut names: HashMap<String, Vec<String>> = HashMap::new();
        for test in tests.iter().filter(|test| test.get("DISABLED") != true) {
            for fixture in test.list(role) {
                names.entry(fixture).or_default().push(test.name.clone());
            }
        }
        names
    };
    let (setups, cleanups) = (by_fixture("FIXTURES_SETUP"), by_fixture("FIXTURES_CLEANUP"));
    let compiler = Compiler::default();
    let case = |test: &CtestEntry| {
        let fixtures = test.list("FIXTURES_REQUIRED");
        let of = |role: &HashMap<String, Vec<String>>| {
            fixtures.iter().filter_map(|fixture| role.get(fixture)).flatten().cloned().collect()
        };
        let resources = resources(test.get("RESOURCE_GROUPS"));
        let mut plan = CasePlan {
            command: Command {
                cwd: test.get("WORKING_DIRECTORY").as_str().map(PathBuf::from),
                ..Command::new(&test.command)
            },
            constraints: Constraints {
                exclusive: test.get("RUN_SERIAL") == true || resources.len() > 1,
                locks: test.list("RESOURCE_LOCK"),
                // CTest has added the order that fixtures imply.
                after: test.list("DEPENDS"),
                needs: of(&setups),
                cleanups: of(&cleanups),
            },
            timeout: timeout(test.get("TIMEOUT")),
            ..CasePlan::default()
        };
        let settled = match properties(test, &compiler, resources) {
            _ if test.get("DISABLED") == true => {
                plan.constraints = Constraints::default();
                Some(ReportedStatus::new(Status::Skip, "disabled"))
            }
            _ if test.command.is_empty() => {
                Some(ReportedStatus::fail("CTest cannot find its executable; build it first"))
            }
            Err(mistake) => Some(ReportedStatus::fail(mistake)),
            Ok(properties) => {
                plan.rules = Some(Arc::new(properties));
                None
            }
        };
        plan.settled = settled.map(Box::new);
        Case::planned(test.name.clone(), plan).in_family(family(&test.command))
    };
    Ok(tests.iter().map(case).collect())
}

/// `gtest_discover_tests` makes a test of each instance of a parameterised one.
fn family(command: &[String]) -> Option<Arc<str>> {
    let (group, test) =
        command.iter().find_map(|arg| arg.strip_prefix("--gtest_filter="))?.split_once('.')?;
    gtest::family(group, test).map(Into::into)
}

fn resources(groups: &Value) -> Vec<Vec<(String, u64)>> {
    let need = |need: &Value| Some((need[".type"].as_str()?.to_owned(), need["slots"].as_u64()?));
    let group =
        |group: &Value| group["requirements"].as_array().into_iter().flatten().filter_map(need).collect();
    groups.as_array().into_iter().flatten().map(group).collect()
}

fn properties(
    test: &CtestEntry,
    compiler: &Compiler,
    resources: Vec<Vec<(String, u64)>>,
) -> Result<Properties, String> {
    let after_match = test.get("TIMEOUT_AFTER_MATCH");
    Ok(Properties {
        will_fail: test.get("WILL_FAIL") == true,
        skip_code: test.get("SKIP_RETURN_CODE").as_i64(),
        pass: compiler.compile(test.list("PASS_REGULAR_EXPRESSION"))?,
        fail: compiler.compile(test.list("FAIL_REGULAR_EXPRESSION"))?,
        skip: compiler.compile(test.list("SKIP_REGULAR_EXPRESSION"))?,
        timeout_after: Some(compiler.compile(strings(&after_match["regex"]))?)
            .zip(timeout(&after_match["timeout"])),
        required_files: test.list("REQUIRED_FILES"),
        environment: EnvironmentProperties {
            entries: test.list("ENVIRONMENT"),
            modifications: test.list("ENVIRONMENT_MODIFICATION"),
            resources,
        },
    })
}

/// Matches a test's output against its patterns as it arrives, in bounded memory.
struct PatternJudge<'p> {
    properties: &'p Properties,
    output: Vec<u8>,
    /// Whether the start of the output has been searched and dropped.
    slid: bool,
    found: [Option<&'p str>; 3],
    retimed: bool,
}

/// No one match may span more output than this.
const WINDOW: usize = 8 << 20;

impl<'p> PatternJudge<'p> {
    fn new(properties: &'p Properties) -> Self {
        Self { properties, output: Vec::new(), slid: false, found: [None; 3], retimed: false }
    }

    fn patterns(&self) -> [&'p Patterns; 3] {
        [&self.properties.pass, &self.properties.fail, &self.properties.skip]
    }

    fn search(&mut self, at_end: bool) {
        for (patterns, found) in self.patterns().into_iter().zip(&mut self.found) {
            *found = found.or_else(|| patterns.find(&self.output, usize::from(self.slid), at_end));
        }
    }
}

impl StreamJudge for PatternJudge<'_> {
    fn feed(&mut self, bytes: &[u8]) -> Option<Duration> {
        let waiting = self.properties.timeout_after.as_ref().filter(|_| !self.retimed);
        if waiting.is_none() && self.patterns().iter().all(|patterns| patterns.is_empty()) {
            return None;
        }
        let line_start = self.output.len().saturating_sub(4096);
        self.output.extend(bytes.iter().filter(|&&byte| byte != b'\r'));
        let new_limit =
            waiting.filter(|(patterns, _)| patterns.find(&self.output, line_start, false).is_some());
        self.retimed |= new_limit.is_some();
        if self.output.len() > 2 * WINDOW {
            self.search(false);
            self.output.drain(..self.output.len() - WINDOW);
            self.slid = true;
        }
        new_limit.map(|(_, limit)| *limit)
    }

    /// CTest's own order of rules, for a test that exited.
    fn finish(mut self: Box<Self>, code: i32) -> ReportedStatus {
        self.search(true);
        let ([pass, fail, skip], properties) = (self.found, self.properties);
        if skip.is_some() || properties.skip_code == Some(code.into()) {
            return Status::Skip.into();
        }
        let failure = match fail {
            Some(pattern) => Some(format!("its output matches FAIL_REGULAR_EXPRESSION `{pattern}`")),
            None if properties.pass.is_empty() => (code != 0).then(|| format!("exit code {code}")),
            None => pass.is_none().then(|| "its output matches no PASS_REGULAR_EXPRESSION".to_owned()),
        };
        match (failure, properties.will_fail) {
            (None, false) => Status::Pass.into(),
            (None, true) => ReportedStatus::new(Status::XPass, "it has WILL_FAIL, and passed"),
            (Some(why), false) => ReportedStatus::fail(why),
            (Some(why), true) => ReportedStatus::new(Status::XFail, why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_deep_in_a_flood_counts_and_anchors_keep_their_meaning() {
        let patterns = |pattern: &str| Compiler::default().compile(vec![pattern.to_owned()]).unwrap();
        for (fail, status) in
            [("ERROR", Status::Fail), ("^x", Status::Pass), ("x$", Status::Pass), ("end$", Status::Fail)]
        {
            let properties = Properties { fail: patterns(fail), ..Properties::default() };
            let mut judge = PatternJudge::new(&properties);
            let flood = vec![b'x'; WINDOW];
            for bytes in [b"start", &flood[..], b"ERROR", &flood, &flood, b"end"] {
                judge.feed(bytes);
            }
            assert_eq!(Box::new(judge).finish(0).status, status, "{fail}");
        }
    }
}
