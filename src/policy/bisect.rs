//! Which version to try next, and how sure the answer is.
//!
//! One crash proves a version bad. No number of clean tries proves it good, so a version counts as
//! good once luck is an unlikely reason, given how often the bad versions crash.

mod symptom;

pub use symptom::Symptom;

/// Crashes to see on a version before its rate is trusted.
const CALIBRATION: u32 = 5;
/// A version that only ever breaks in other ways is skipped after this many tries.
const OTHER_TRIES: u32 = 3;
/// Before any crash is seen: tries for a first look at a version, and for a hard look.
const GLANCE: u32 = 2;
const STARE: u32 = 50;

/// What the tries of one version gave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// It broke in the way that is being followed.
    pub hits: u32,
    pub clean: u32,
    /// It broke in another way.
    pub other: u32,
    /// It cannot be installed or tested.
    pub unusable: bool,
}

impl Tally {
    pub fn tries(self) -> u32 {
        self.hits + self.clean + self.other
    }

    /// The chance that a version as bad as this one passes `clean` tries, whatever its true rate
    /// (Laplace's rule of succession).
    fn luck(self, clean: u32) -> f64 {
        (0..clean)
            .map(|more| f64::from(self.clean + more + 1) / f64::from(self.hits + self.clean + more + 2))
            .product()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionState {
    Good,
    Bad,
    Skipped,
    Open,
}

/// Where the bad stretch begins and ends, as places in the list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Answer {
    pub last_good: Option<usize>,
    pub first_bad: usize,
    pub last_bad: usize,
    pub first_fixed: Option<usize>,
    /// The chance that `last_good` and `first_fixed` did not pass by luck.
    pub confidence: f64,
}

#[derive(Clone, Debug)]
pub struct Search {
    /// Oldest first.
    pub tallies: Vec<Tally>,
    /// The version in use, where the crash is likeliest.
    pub pinned: Option<usize>,
    /// The confidence to reach, below 1.
    pub confidence: f64,
    pub max_tries: u32,
}

impl Search {
    /// The version to try once more; `None` at the end.
    pub fn next(&self) -> Option<usize> {
        let Some(answer) = self.answer() else { return self.seek() };
        let unmeasured = |&at: &usize| !self.is_measured(self.tallies[at]);
        if !self.tallies.iter().any(|&tally| self.is_measured(tally)) {
            return Some(answer.first_bad);
        }
        let open = |from: usize, to: usize| -> Vec<usize> {
            (from..to).filter(|&at| self.state(at) == VersionState::Open).collect()
        };
        let before = open(answer.last_good.unwrap_or(0), answer.first_bad);
        let after = open(answer.last_bad, answer.first_fixed.unwrap_or(self.tallies.len()));
        // Most lists end before any fix, which the newest version shows at once.
        let later = if answer.first_fixed.is_some() { after.get(after.len() / 2) } else { after.last() };
        // The crash may be rarer at the edges, and it is their neighbours that must be good.
        let edges =
            [answer.last_good.and(Some(answer.first_bad)), answer.first_fixed.and(Some(answer.last_bad))];
        before
            .get(before.len() / 2)
            .or(later)
            .copied()
            .or_else(|| edges.into_iter().flatten().find(unmeasured))
    }

    /// The best answer so far; `None` until the crash has been seen.
    pub fn answer(&self) -> Option<Answer> {
        let all = 0..self.tallies.len();
        let is = |state| move |at: &usize| self.state(*at) == state;
        let anchor =
            self.pinned.filter(is(VersionState::Bad)).or_else(|| all.clone().rfind(is(VersionState::Bad)))?;
        let last_good = (0..anchor).rfind(is(VersionState::Good));
        let first_fixed = (anchor..all.end).find(is(VersionState::Good));
        let stretch = last_good.unwrap_or(0)..first_fixed.unwrap_or(all.end);
        let luck: f64 =
            last_good.into_iter().chain(first_fixed).map(|at| self.luck(self.tallies[at].clean)).sum();
        Some(Answer {
            last_good,
            first_bad: stretch.clone().find(is(VersionState::Bad))?,
            last_bad: stretch.clone().rfind(is(VersionState::Bad))?,
            first_fixed,
            confidence: (1.0 - luck).max(0.0),
        })
    }

    pub fn state(&self, at: usize) -> VersionState {
        let tally = self.tallies[at];
        let spent = tally.tries() >= self.max_tries;
        if tally.hits > 0 {
            VersionState::Bad
        } else if tally.unusable || (tally.clean == 0 && (tally.other >= OTHER_TRIES || spent)) {
            VersionState::Skipped
        // Half of the doubt for each end of the stretch.
        } else if spent || (tally.clean > 0 && self.luck(tally.clean) <= (1.0 - self.confidence) / 2.0) {
            VersionState::Good
        } else {
            VersionState::Open
        }
    }

    fn is_measured(&self, tally: Tally) -> bool {
        tally.hits > 0 && (tally.hits >= CALIBRATION || tally.unusable || tally.tries() >= self.max_tries)
    }

    /// By the bad version that crashes least often.
    fn luck(&self, clean: u32) -> f64 {
        let measured = self.tallies.iter().filter(|&&tally| self.is_measured(tally));
        measured.map(|tally| tally.luck(clean)).reduce(f64::max).unwrap_or(1.0)
    }

    /// Looks for the crash: hard at the pinned and newest versions, then across the others.
    fn seek(&self) -> Option<usize> {
        let count = self.tallies.len();
        let likely = self.pinned.into_iter().chain(count.checked_sub(1));
        // Halves first, then quarters, and so on.
        let mut spread: Vec<usize> = (0..count).collect();
        spread.sort_by_key(|at| std::cmp::Reverse((count - 1 - at).trailing_zeros()));
        let looks = (likely.map(|at| (at, STARE)))
            .chain(spread.iter().map(|&at| (at, GLANCE)))
            .chain(spread.iter().map(|&at| (at, STARE)));
        let mut due = looks
            .filter(|&(at, tries)| self.state(at) == VersionState::Open && self.tallies[at].tries() < tries);
        due.next().map(|(at, _)| at)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A letter a version: `g`ood, `B`ad, bad one time in `5`, `x` unusable, `o` another crash.
    fn search(versions: &str, pinned: Option<usize>, seed: u64) -> Search {
        let tallies = vec![Tally::default(); versions.len()];
        let mut search = Search { tallies, pinned, confidence: 0.999, max_tries: 500 };
        let mut random = fastrand::Rng::with_seed(seed);
        while let Some(at) = search.next() {
            let tally = &mut search.tallies[at];
            assert!(tally.tries() < 500 && !tally.unusable);
            match versions.as_bytes()[at] {
                b'B' => tally.hits += 1,
                b'5' if random.u8(..5) == 0 => tally.hits += 1,
                b'x' => tally.unusable = true,
                b'o' => tally.other += 1,
                _ => tally.clean += 1,
            }
        }
        search
    }

    fn edges(search: &Search) -> Option<(Option<usize>, usize, Option<usize>)> {
        search.answer().map(|answer| (answer.last_good, answer.first_bad, answer.first_fixed))
    }

    #[test]
    fn both_edges_are_found() {
        for (versions, expected) in [
            ("ggBB", Some((Some(1), 2, None))),
            ("gBgggggg", Some((Some(0), 1, Some(2)))),
            ("ggxoBBxg", Some((Some(1), 4, Some(7)))),
            ("BBg", Some((None, 0, Some(2)))),
            ("gBx", Some((Some(0), 1, None))),
            ("gxog", None),
        ] {
            assert_eq!(edges(&search(versions, None, 0)), expected, "{versions}");
        }
    }

    #[test]
    fn a_steady_crash_costs_few_installs_and_few_tries() {
        let done = search(&format!("{}{}", "g".repeat(40), "B".repeat(24)), None, 0);
        assert!(done.tallies.iter().filter(|tally| tally.tries() > 0).count() <= 7);
        assert_eq!(done.tallies[39].clean, 8);
    }

    #[test]
    fn the_stated_confidence_holds_for_a_sporadic_crash() {
        let runs = (0..200).map(|seed| search("ggg555gg", Some(4), seed));
        let sure = |done: &Search| done.answer().is_some_and(|answer| answer.confidence >= 0.999);
        let right = runs.filter(|done| sure(done) && edges(done) == Some((Some(2), 3, Some(6))));
        assert!(right.count() >= 199);
    }

    #[test]
    fn too_few_tries_lower_the_confidence() {
        let tallies =
            vec![Tally { clean: 4, ..Tally::default() }, Tally { hits: 1, clean: 3, ..Tally::default() }];
        let search = Search { tallies, pinned: None, confidence: 0.999, max_tries: 4 };
        assert_eq!(search.next(), None);
        assert!((search.answer().unwrap().confidence - 13.0 / 18.0).abs() < 1e-9);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn any_one_stretch_is_found_exactly(versions in "[gxo]{0,6}B([Bxo]{0,5}B)?[gxo]{0,6}", pinned in 0..30_usize) {
            let (first, last) = (versions.find('B').unwrap(), versions.rfind('B').unwrap());
            let expected = (versions[..first].rfind('g'), first, versions[last..].find('g').map(|at| last + at));
            let done = search(&versions, (pinned < versions.len()).then_some(pinned), 0);
            prop_assert_eq!(edges(&done), Some(expected));
        }
    }
}
