//! What a `system` pin asks of the host's driver, such as `>=580` or `>=550, <600`.

use std::cmp::Ordering::{self, Equal, Greater, Less};

const OPERATORS: [(&str, &[Ordering]); 8] = [
    (">=", &[Greater, Equal]),
    ("<=", &[Less, Equal]),
    ("!=", &[Less, Greater]),
    ("==", &[Equal]),
    (">", &[Greater]),
    ("<", &[Less]),
    ("=", &[Equal]),
    ("", &[Equal]),
];

/// Whether the first number in `version` meets every clause. A clause compares only as many parts
/// as it has, so `580` takes `580.65.06`.
pub fn satisfies(requirement: &str, version: &str) -> bool {
    let start = version.trim_start_matches(|c: char| !c.is_ascii_digit());
    let number = start.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    let (Some(found), Some(clauses)) = (parts(number.trim_end_matches('.')), clauses(requirement)) else {
        return false;
    };
    clauses.iter().all(|(accepted, wanted)| {
        let found = found.iter().chain(std::iter::repeat(&0)).take(wanted.len());
        accepted.contains(&found.cmp(wanted))
    })
}

pub fn check(requirement: &str) -> Result<(), String> {
    let error =
        || format!("`version` is {requirement:?}; write a requirement such as \">=580\" or \"580.65\"");
    clauses(requirement).map(drop).ok_or_else(error)
}

fn clauses(requirement: &str) -> Option<Vec<(&'static [Ordering], Vec<u64>)>> {
    let clause = |text: &str| {
        let (accepted, number) =
            OPERATORS.iter().find_map(|(sign, accepted)| Some((*accepted, text.strip_prefix(sign)?)))?;
        Some((accepted, parts(number.trim().trim_end_matches(".*"))?))
    };
    requirement.split(',').map(str::trim).filter(|text| *text != "*").map(clause).collect()
}

fn parts(number: &str) -> Option<Vec<u64>> {
    number.split('.').map(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        for (requirement, version, expected) in [
            (">=580", "580.65.06", true),
            (">=580", "1000.1", true),
            (">=580", "95.0", false),
            ("580", "580.65.06", true),
            ("580.*", "5801", false),
            (">=1.9", "v1.10 (build 3)", true),
            (">= 550, <580", "580.1", false),
            ("!=580.65", "580.66", true),
            (">=2024.18.1", "2024.18.12.0.05_160000", true),
            (">=1.0.1", "1", false),
            ("*", "3", true),
            (">=1", "unknown", false),
            ("newest", "1", false),
        ] {
            assert_eq!(satisfies(requirement, version), expected, "{version} against {requirement}");
        }
    }
}
