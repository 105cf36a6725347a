//! Puts an investigation into words: one sentence, and a line for each experiment.

use super::control::{Control, Relation};
use super::notebook::{Notebook, Row, Setup};
use super::plan::{Answer, Assessment, can_explain};
use crate::model::crash::Rule;
use crate::model::investigation::{Conclusion, ExperimentResult, Investigation};
use crate::model::outcome::Status;
use crate::model::text::count;

/// Predecessors that are named. Those before them are only counted.
const MOST_NAMED: usize = 8;

fn label(row: &Row) -> &str {
    row.control.as_ref().map_or("", |control| &control.label)
}

fn labels(rows: &[&Row]) -> String {
    match &rows.iter().map(|row| label(row)).collect::<Vec<_>>()[..] {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        labels => labels.concat(),
    }
}

impl Notebook {
    /// Blame is left for `policy::blame`.
    pub fn conclude(&self, ran_out_of_time: bool) -> Investigation {
        let (empty, failure) = (Row::default(), &self.subject.failure);
        let assessment = self.assess(&empty);
        let (own, after) = (assessment.own, &self.subject.predecessors[assessment.after.clone()]);
        let (rule, why) = self.answer(&assessment, ran_out_of_time);
        let is_later = |control: &Control| control.relation == Relation::Version { is_later: true };
        Investigation {
            culprit: after.first().filter(|_| after.len() == 1).cloned(),
            experiments: self
                .rows
                .iter()
                .filter(|row| self.is_shown(row, own))
                .map(|row| self.line(row))
                .collect(),
            conclusion: Conclusion {
                kind: failure.kind,
                signature: failure.crash.as_ref().and_then(|crash| crash.signature.clone()),
                is_unfinished: rule.is_none() && (ran_out_of_time || own.obstacle.is_some()),
                rule,
                why,
                failures: own.same,
                runs: own.runs,
                predecessors: after.len(),
                after: after[after.len().saturating_sub(MOST_NAMED)..].to_vec(),
                control: match assessment.answer {
                    Answer::OtherVersion(Row { setup: Setup::Control(at), .. }) => {
                        Some(self.subject.controls[*at].clone())
                    }
                    _ => None,
                },
                fails_on_earlier_version: rule != Some(Rule::OtherVersion)
                    && self.failing_versions().iter().any(|row| !row.control.as_ref().is_some_and(is_later)),
                is_fixed_later: matches!(assessment.answer, Answer::OtherVersion(row) if row.control.as_ref().is_some_and(is_later)),
            },
            ..Investigation::default()
        }
    }

    fn failing_versions(&self) -> Vec<&Row> {
        self.rows.iter().filter(|row| row.is_version() && row.same > 0).collect()
    }

    fn does(&self) -> &'static str {
        match self.subject.failure.kind {
            Status::Crash => "crashes",
            Status::Timeout => "hangs",
            _ => "fails",
        }
    }

    fn answer(
        &self,
        Assessment { own, after, answer }: &Assessment<'_>,
        is_late: bool,
    ) -> (Option<Rule>, String) {
        let (does, checked) = (self.does(), self.checker_clause());
        let mut place = match answer {
            Answer::OtherVersion(Row { control: Some(control), .. }) => format!("on {}", control.own_label),
            _ => format!("on {}", self.subject.driver.label(None)),
        };
        if !after.is_empty() {
            place += &format!(" {}", self.name(own));
        }
        let here = format!("It {does} {place} in {} of {}", own.same, own.runs);
        let (rule, why) = match answer {
            Answer::Culprit => (
                Rule::EarlierTest,
                format!("It passes alone, and {does} {} in {} of {}", self.name(own), own.same, own.runs),
            ),
            Answer::Flagged(row, flag) => {
                (Rule::Checker, format!("{} flags it: {}", self.name(row), flag.what))
            }
            Answer::OtherVersion(row) if self.subject.failure.kind == Status::Fail => {
                let legal = "the new version changes this result, which may be legal";
                (Rule::ChangedResult, format!("{here}, and passes on {}: {legal}{checked}", label(row)))
            }
            Answer::OtherVersion(row) => {
                (Rule::OtherVersion, format!("{here}, and passes on {}{checked}", label(row)))
            }
            Answer::OtherVendors(rows) => {
                (Rule::OtherVendors, format!("{here}, and passes on {}{checked}", labels(rows)))
            }
            Answer::EveryVendor(rows) => (
                Rule::EveryVendor,
                format!("It {does} in the same way on every vendor tried, also on {}", labels(rows)),
            ),
            Answer::Open => {
                let seen = match own.same {
                    0 if own.runs == 0 => "It was not run again".to_owned(),
                    0 => format!("It did not happen again in {}{checked}", count(own.runs as usize, "run")),
                    _ if self.failing_versions().is_empty() => format!("{here}{checked}"),
                    _ => format!("{here}, and on {} too{checked}", labels(&self.failing_versions())),
                };
                return (None, format!("{seen}. {}", self.advice(own, after.len(), is_late)));
            }
        };
        (Some(rule), why.strip_prefix("the ").map_or(why.clone(), |rest| format!("The {rest}")))
    }

    fn checker_clause(&self) -> String {
        let row = self.rows.iter().find(|row| row.setup == Setup::Checker);
        row.map_or_else(String::new, |row| {
            let said = match (&row.obstacle, &row.flag) {
                (None, Some(_)) => "flags nothing that came before it",
                (None, None) if row.is_checked => "is clean",
                _ if row.runs == 0 => "could not run",
                _ => "gave no answer",
            };
            format!("; {} {said}", self.name(row))
        })
    }

    /// What would settle it.
    fn advice(&self, own: &Row, predecessors: usize, is_late: bool) -> String {
        let lacks_checker = self.rows.iter().find(|row| row.setup == Setup::Checker && row.runs == 0);
        let is_vendor =
            |row: &&Row| matches!(row.control, Some(Control { relation: Relation::Vendor(_), .. }));
        let passing_version = self.rows.iter().find(|row| row.is_version() && row.passed == row.runs);
        let has_corrupt_heap = self.subject.failure.crash.as_ref().is_some_and(|crash| crash.corrupt_heap);
        let advice = match passing_version {
            _ if is_late || own.obstacle.is_some() => "`ci-orch explain` with a larger `--budget` would settle more".to_owned(),
            _ if self.needs_the_test(own) && !has_corrupt_heap => "A replay of its calls does not crash, so look at what the test does between them".to_owned(),
            _ if has_corrupt_heap => "A build of the test with AddressSanitizer would show who corrupts the heap".to_owned(),
            _ if own.same <= 1 && own.other.is_some() => "It fails in more than one way, so there is nothing to compare".to_owned(),
            _ if own.same <= 1 && own.runs > 1 => "It is too rare to compare; `run --repeat` would show how often it comes".to_owned(),
            Some(row) => format!("It passes on {}, but then no longer failed here; `run --repeat` would show why", label(row)),
            None if self.rows.iter().filter(is_vendor).count() > 1 => {
                "The other vendors disagree; an earlier or later version on which it passes would settle it".to_owned()
            }
            None if !self.failing_versions().is_empty() => {
                "Two other vendors would settle it: add them with `reference: true`".to_owned()
            }
            None if predecessors > 1 => "It needs several earlier tests; look at the state that they leave".to_owned(),
            None => "A version or two other vendors on which it passes would settle it: add them with `reference: true`".to_owned(),
        };
        match lacks_checker.and_then(|row| Some((self.name(row), row.obstacle.as_ref()?))) {
            Some((name, why)) => format!("{advice}. {name} might too, but {why}"),
            None => advice,
        }
    }

    /// Of the halves of a batch, only the whole and the last are worth a line.
    fn is_shown(&self, row: &Row, own: &Row) -> bool {
        match &row.setup {
            Setup::After(range) => range.len() == self.subject.predecessors.len() || row.setup == own.setup,
            _ => true,
        }
    }

    fn name(&self, row: &Row) -> String {
        match &row.setup {
            Setup::Alone => "alone".to_owned(),
            Setup::After(range) if range.len() == 1 => {
                format!("after {}", self.subject.predecessors[range.start])
            }
            Setup::After(range) => format!("after {} earlier tests", range.len()),
            Setup::Checker => self.subject.checker.clone().unwrap_or_default(),
            Setup::Control(at) if row.control.is_none() => format!("on {}", self.subject.controls[*at]),
            Setup::Control(_) => format!("on {}", label(row)),
            Setup::Recording => "the recording".to_owned(),
            Setup::Confirm => "here again".to_owned(),
        }
    }

    fn line(&self, row: &Row) -> ExperimentResult {
        let crash =
            self.subject.failure.crash.as_deref().filter(|_| self.subject.failure.kind != Status::Fail);
        let mut result = match (&row.obstacle, &row.flag, &row.other) {
            (Some(why), ..) if row.runs == 0 => format!("not run: {why}"),
            (Some(why), ..) if row.setup == Setup::Alone => format!("not run again: {why}"),
            (Some(why), ..) => format!("no answer: {why}"),
            (_, Some(flag), _) if can_explain(flag, crash) => flag.what.clone(),
            (_, Some(flag), _) => format!("{}, which cannot have caused this", flag.what),
            _ if row.setup == Setup::Recording => {
                let padded = if row.calls.has_padded { " or write past a buffer" } else { "" };
                let replayed = match row.calls.reproduces {
                    Some(true) => "; a replay crashes too",
                    Some(false) => "; a replay does not reproduce it",
                    None => "",
                };
                format!("no use after release{padded}{replayed}")
            }
            _ if row.setup == Setup::Checker && row.is_checked => "clean".to_owned(),
            (.., other) if row.setup == Setup::Checker => {
                format!(
                    "no answer: {}",
                    other.as_ref().map_or(
                        if row.same > 0 {
                            "the test fails there too"
                        } else {
                            "it did not see all of the test"
                        },
                        |what| what
                    )
                )
            }
            (.., Some(what)) if row.same > 0 => {
                format!("{} in {} of {}; otherwise: {what}", self.does(), row.same, row.runs)
            }
            _ if row.same > 0 => format!("{} in {} of {}", self.does(), row.same, row.runs),
            (.., Some(what)) => format!("fails otherwise: {what}"),
            _ => format!("passes in {} of {}", row.passed, row.runs),
        };
        result += match row.control.as_ref().map(|control| &control.relation) {
            Some(Relation::SameVendor) => " (the same vendor, so no control)",
            Some(Relation::OtherProgram) => " (another build or other settings, so no control)",
            _ => "",
        };
        ExperimentResult { name: self.name(row), result, log: row.log.clone() }
    }
}
