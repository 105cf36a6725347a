//! The `--gtest_filter` flag that selects some tests of a binary.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::framework::case::Case;

const SIGNS: [char; 4] = [':', '-', '*', '\n'];
/// From this many tests on, a filter's length costs time.
pub const LONG_FILTER: usize = 2_000;
/// Every pattern is tried on every test of the binary, while plain names are looked up.
const LEAST_FOR_A_PATTERN: usize = 50;
/// Linux limits an argument to 128 KiB, and GoogleTest built with Abseil has no `--gtest_flagfile`.
const LONGEST_FLAG: usize = 120 << 10;
/// What is left of an argument after that.
const LONGEST_EXCLUSIONS: usize = 7 << 10;

/// A filter has no escapes, so its own signs become wildcards.
fn pattern_for(name: &str) -> String {
    name.replace(SIGNS, "?")
}

/// The flag that selects these tests.
pub fn filter<'n>(names: impl IntoIterator<Item = &'n str>) -> String {
    flag(names.into_iter().map(pattern_for))
}

/// The tests whose patterns do not fit are left to the next process.
fn flag(patterns: impl IntoIterator<Item = String>) -> String {
    let mut length = 0;
    let fits = |pattern: &String| {
        let is_first = length == 0;
        length += pattern.len() + 1;
        is_first || length <= LONGEST_FLAG
    };
    format!("--gtest_filter={}", patterns.into_iter().take_while(fits).collect::<Vec<_>>().join(":"))
}

/// The flag that selects `wanted` among `cases`, which must be all that the binary has.
///
/// GoogleTest copies its filter for every test, so a long one takes quadratic time. A prefix that only
/// wanted tests have becomes one pattern, so a range of sorted names needs a few dozen.
pub fn short_filter(cases: &[Case], wanted: &[usize]) -> String {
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
    flag(patterns)
}

/// The end of a flag, which keeps out the tests that only the wildcards in `wanted`'s names would select.
pub fn exclusions(cases: &[Case], wanted: &[usize]) -> String {
    let patterns = wanted.iter().map(|&case| &cases[case].name).filter(|name| has_signs(name));
    let patterns: HashSet<Vec<u8>> = patterns.map(|name| pattern_for(name).into()).collect();
    if patterns.is_empty() {
        return String::new();
    }
    // The places of the wildcards, by the pattern's length.
    let mut wildcards = HashMap::<usize, BTreeSet<Vec<usize>>>::new();
    for pattern in &patterns {
        wildcards.entry(pattern.len()).or_default().insert(memchr::memchr_iter(b'?', pattern).collect());
    }
    let is_selected = |name: &&str| {
        wildcards.get(&name.len()).into_iter().flatten().any(|places| {
            let mut pattern = name.as_bytes().to_vec();
            places.iter().for_each(|&place| pattern[place] = b'?');
            patterns.contains(&pattern)
        })
    };
    let wanted: HashSet<usize> = wanted.iter().copied().collect();
    let others = (0..cases.len()).filter(|case| !wanted.contains(case)).map(|case| &*cases[case].name);
    let mut end = String::new();
    for name in others.filter(|name| !has_signs(name)).filter(is_selected) {
        if end.len() + name.len() < LONGEST_EXCLUSIONS {
            end.extend([if end.is_empty() { "-" } else { ":" }, name]);
        }
    }
    end
}

fn has_signs(name: &str) -> bool {
    name.contains(SIGNS) || name.contains('?')
}

/// The shortest start of `name` that none of `others` has, if a filter can spell it.
fn own_prefix<'n, 'o>(name: &'n str, others: impl Iterator<Item = &'o str>) -> Option<&'n str> {
    let shared = |other: &str| name.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let length = others.map(|other| shared(other) + 1).max().unwrap_or(0);
    name.get(..length).filter(|prefix| !has_signs(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_selects_no_test_that_a_filter_can_name() {
        let cases = ["S.a:b", "S.a b", "S.a_b", "S.a-b", "S.axc"].map(|name| Case::batched(name.into()));
        assert_eq!(exclusions(&cases, &[0]), "-S.a b:S.a_b");
        assert_eq!(exclusions(&cases, &[0, 1]), "-S.a_b");
        assert_eq!(exclusions(&cases, &[1, 4]), "");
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
}
