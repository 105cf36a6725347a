//! Known failures: lines of `NAME,Fail`, `NAME,Crash` or `NAME,Timeout`, as deqp-runner keeps them.
//!
//! A test that fails in two ways has both, as in `NAME,Fail+Crash`.

use std::collections::BTreeMap;
use std::path::Path;

use crate::model::attempt::{Attempt, Excuse, Failure};
use crate::model::exit::UsageError;
use crate::model::outcome::{Outcome, Status};
use crate::model::test_result::TestResult;
use crate::model::text::unknown_name;

/// The largest baseline file.
pub const MAX_BYTES: u64 = 64 << 20;

/// The first word for an outcome is the one written. deqp-runner's words for success expect nothing.
const KINDS: [(&str, Outcome); 12] = [
    ("Fail", Outcome::Fail),
    ("Crash", Outcome::Crash),
    ("Timeout", Outcome::Timeout),
    ("UnexpectedPass", Outcome::Xpass),
    ("Xpass", Outcome::Xpass),
    ("UnexpectedImprovement(Pass)", Outcome::Xpass),
    ("Missing", Outcome::Fail),
    ("Pass", Outcome::Pass),
    ("Warn", Outcome::Pass),
    ("Skip", Outcome::Skip),
    ("ExpectedFail", Outcome::Xfail),
    ("Xfail", Outcome::Xfail),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Baseline {
    /// Comments that belong to no one test.
    header: String,
    entries: BTreeMap<String, BaselineLine>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct BaselineLine {
    /// Sorted.
    outcomes: Vec<Outcome>,
    /// The comment lines right above it, which move with it.
    comment: String,
}

impl Baseline {
    pub fn parse(text: &str, file: &Path) -> Result<Self, UsageError> {
        let mut baseline = Self::default();
        let mut comment = String::new();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate() {
            let fault = |what: String| UsageError(format!("{}:{}: {what}", file.display(), index + 1));
            if line.starts_with('#') {
                comment.extend([line, "\n"]);
            } else if line.is_empty() {
                if baseline.entries.is_empty() {
                    baseline.header += &std::mem::take(&mut comment);
                }
            } else {
                let (name, outcomes) = parse_line(line).map_err(fault)?;
                let entry = baseline
                    .entries
                    .entry(name)
                    .or_insert(BaselineLine { outcomes: outcomes.clone(), comment: String::new() });
                if entry.outcomes != outcomes {
                    return Err(fault(format!(
                        "this test is already listed as {}; keep one of the two lines",
                        words(&entry.outcomes)
                    )));
                }
                entry.comment += &std::mem::take(&mut comment);
            }
        }
        baseline.header += &comment;
        Ok(baseline)
    }

    /// The kinds of failure that are known for this test.
    pub fn expected(&self, name: &str) -> &[Outcome] {
        let entry = self.entries.get(name).filter(|entry| entry.outcomes.iter().all(|it| it.is_failure()));
        entry.map_or(&[], |entry| &entry.outcomes)
    }

    /// The subtests of this test that are known to fail. Their lines name them as `TEST@SUBTEST`.
    pub fn failing_subtests(&self, test: &str) -> Vec<&str> {
        let prefix = format!("{test}@");
        let lines = self.entries.range(prefix.clone()..).map(|(name, _)| name);
        let subtests = lines.map_while(|name| Some((name, name.strip_prefix(&prefix)?)));
        subtests.filter(|(name, _)| !self.expected(name).is_empty()).map(|(_, subtest)| subtest).collect()
    }

    /// Makes `kinds` the failures that are expected from now on. None at all stands for a pass.
    pub fn accept(&mut self, name: &str, kinds: &[Outcome]) {
        if !kinds.is_empty() {
            self.entries.entry(name.to_owned()).or_default().outcomes = kinds.to_vec();
        } else if !self.expected(name).is_empty() {
            self.entries.remove(name);
        }
    }

    /// The file's text, sorted by name.
    pub fn render(&self) -> String {
        let mut text = self.header.clone();
        if !text.is_empty() {
            text.push('\n');
        }
        for (name, entry) in &self.entries {
            text.extend([&entry.comment, &quote(name), ",", &words(&entry.outcomes), "\n"]);
        }
        text
    }
}

/// Whether so many more tests skip than before that a missing feature or device is likely.
pub fn skips_jumped(before: usize, now: usize, total: usize) -> bool {
    let more = now.saturating_sub(before);
    more >= 3 && (more * 10 >= total || (more >= 10 && more >= before))
}

/// The sorted kinds of failure that a baseline needs for `test`; `None` where its result proves nothing.
pub fn kinds_to_expect(test: &TestResult) -> Option<Vec<Outcome>> {
    if test.quarantined || matches!(test.outcome, Outcome::NotRun | Outcome::Skip | Outcome::Flaky) {
        return None;
    }
    let is_standard = |(attempt, failure): &(&Attempt, &Failure)| {
        attempt.status != Status::Pass
            && !failure.of_process
            && matches!(failure.excuse, None | Some(Excuse::Baseline))
    };
    let mut kinds: Vec<Outcome> = test.failures().filter(is_standard).map(|(_, it)| it.kind.into()).collect();
    kinds.sort();
    kinds.dedup();
    // Its process failed, and may not have come as far as the test.
    (!kinds.is_empty() || test.failures().all(|(_, failure)| !failure.of_process)).then_some(kinds)
}

pub fn words(outcomes: &[Outcome]) -> String {
    let word = |outcome| KINDS.iter().find(|(_, kind)| kind == outcome).map_or("Fail", |(word, _)| word);
    outcomes.iter().map(word).collect::<Vec<_>>().join("+")
}

fn parse_line(line: &str) -> Result<(String, Vec<Outcome>), String> {
    // deqp-runner's result files end each line with a duration.
    let line = match line.rsplit_once(',') {
        Some((rest, seconds)) if rest.contains(',') && seconds.trim().parse::<f64>().is_ok() => rest,
        _ => line,
    };
    let (name, kind) = match line.rsplit_once(',') {
        Some((name, kind)) if !name.trim().is_empty() => (name.trim(), kind.trim()),
        _ => return Err("expected a test's name, a comma, and Fail, Crash or Timeout".into()),
    };
    let outcome = |kind: &str| {
        let known = KINDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(kind.trim()));
        known.map(|(_, outcome)| *outcome).ok_or_else(|| {
            let shown: String = kind.chars().take(80).collect();
            unknown_name("kind of failure", &shown, KINDS[..4].iter().map(|(word, _)| word))
        })
    };
    let mut outcomes = kind.split('+').map(outcome).collect::<Result<Vec<_>, _>>()?;
    outcomes.sort();
    outcomes.dedup();
    Ok((unquote(name), outcomes))
}

/// A name that would not read back as it stands is written as a JSON string.
fn quote(name: &str) -> String {
    let awkward = name.starts_with(['#', '"', '\u{feff}']) || name.contains(char::is_control);
    if awkward || name.is_empty() || name.trim() != name {
        serde_json::Value::from(name).to_string()
    } else {
        name.to_owned()
    }
}

fn unquote(name: &str) -> String {
    match name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        // A spreadsheet doubles the quotes inside a field.
        Some(inner) => serde_json::from_str(name).unwrap_or_else(|_| inner.replace("\"\"", "\"")),
        None => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Outcome::*;

    fn parse(text: &str) -> Result<Baseline, String> {
        Baseline::parse(text, Path::new("known.csv")).map_err(|error| error.0)
    }

    #[test]
    fn only_failures_are_expected() {
        let baseline = parse("f,Fail\nb,crash + Fail\ns,Skip\n").unwrap();
        let expected: [&[Outcome]; 4] = [&[Fail], &[Fail, Crash], &[], &[]];
        assert_eq!(["f", "b", "s", "other"].map(|name| baseline.expected(name)), expected);
    }

    #[test]
    fn an_update_takes_each_failure_of_the_tests_own() {
        for (script, kinds) in [
            ("pass", Some("")),
            ("fail+crash", Some("Fail+Crash")),
            ("timeout retry:fail cold:crash", Some("Fail+Timeout")),
            ("crash+process", Some("Crash")),
            ("fail,unhealthy other:pass", Some("")),
            ("process", None),
            ("suspect", None),
            ("fail retry:pass", None),
            ("skip", None),
        ] {
            let test = crate::policy::sample::judged(script, &[], &[]);
            assert_eq!(kinds_to_expect(&test).map(|it| words(&it)).as_deref(), kinds, "{script}");
        }
    }

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let plain = parse("a, b,Fail\nc,Crash\n");
        for text in ["\u{feff}a, b,Fail\r\nc,Crash\r\n", "\"a, b\", fail  \n\nc,CRASH,0.25"] {
            assert_eq!(parse(text), plain, "{text}");
        }
    }

    #[test]
    fn mistakes_name_the_line_and_the_fix() {
        assert_eq!(
            parse("# x\na,Crashh").unwrap_err(),
            "known.csv:2: unknown kind of failure `Crashh`; did you mean `Crash`?"
        );
        assert!(parse("just a name").unwrap_err().starts_with("known.csv:1: expected a test's name"));
        assert!(parse("a,Fail\na,Crash").unwrap_err().starts_with("known.csv:2: this test is already"));
    }

    #[test]
    fn an_update_sorts_and_keeps_comments_and_tests_that_did_not_run() {
        let mut baseline = parse("# Top\n\n# Why z\nz,Fail\n# Why m\nm,Fail\nk,Crash\nq,Fail\n").unwrap();
        for (name, kinds) in [("z", &[Crash][..]), ("m", &[]), ("a", &[Timeout])] {
            baseline.accept(name, kinds);
        }
        assert_eq!(baseline.render(), "# Top\n\na,Timeout\nk,Crash\nq,Fail\n# Why z\nz,Crash\n");
    }

    #[test]
    fn any_name_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters: Vec<char> = "a1,#\" \\\n\r\té\u{feff}".chars().collect();
        for _ in 0..2000 {
            let name: String =
                (0..random.usize(..6)).map(|_| letters[random.usize(..letters.len())]).collect();
            let mut baseline = Baseline::default();
            baseline.accept(&name, &[Fail, Crash]);
            assert_eq!(parse(&baseline.render()), Ok(baseline), "{name:?}");
            let _ = parse(&name);
        }
    }

    #[test]
    fn only_a_large_rise_in_skips_is_a_jump() {
        assert!(skips_jumped(0, 5, 10) && skips_jumped(4, 40, 5000));
        assert!(!skips_jumped(0, 1, 3) && !skips_jumped(200, 215, 700) && !skips_jumped(9, 2, 10));
    }
}
