//! The arguments that select exactly one Catch2 test.

use std::collections::HashMap;

/// Options that ci-orch sets itself.
const REPLACED: [&str; 5] = ["-r", "--reporter", "-o", "--out", "--order"];
/// Options that narrow the list. Given again with one test, they would leave it out.
const NARROWING: [&str; 4] = ["-f", "--input-file", "--shard-count", "--shard-index"];
/// Catch2's options that take no value. The word after any other option may be its value.
const FLAGS: [&str; 16] = [
    "-s",
    "--success",
    "-b",
    "--break",
    "-e",
    "--nothrow",
    "-i",
    "--invisibles",
    "-a",
    "--abort",
    "-#",
    "--filenames-as-tags",
    "--skip-benchmarks",
    "--benchmark-no-analysis",
    "--allow-running-no-tests",
    "--no-colour",
];
const HIDDEN: &str = ".";

/// The suite's arguments, less these options and their values.
fn without<'a>(args: &'a [String], options: &[&str]) -> Vec<&'a str> {
    let (mut kept, mut args) = (Vec::new(), args.iter());
    while let Some(arg) = args.next() {
        if options.contains(&arg.as_str()) {
            args.next();
        } else if !arg.split_once(['=', ':']).is_some_and(|(option, _)| options.contains(&option)) {
            kept.push(arg.as_str());
        }
    }
    kept
}

pub fn listing_args(args: &[String]) -> Vec<&str> {
    without(args, &REPLACED)
}

/// The suite's own test specs go too: one with a comma would add its tests to ours.
pub fn running_args(args: &[String]) -> Vec<&str> {
    let mut may_be_value = false;
    let mut args = without(args, &[&REPLACED[..], &NARROWING].concat());
    args.retain(|arg| {
        let is_option = arg.starts_with('-');
        let is_kept = is_option || (may_be_value && !arg.trim_start_matches('~').starts_with('['));
        may_be_value = is_option && !arg.contains('=') && !FLAGS.contains(arg);
        is_kept
    });
    args
}

/// A test as it was listed.
pub struct CatchTest<'t> {
    pub name: &'t str,
    pub tags: Vec<&'t str>,
}

/// A name as a spec. It may match others too, since no escape keeps a `*` at either end from being a wildcard.
pub fn escape(name: &str) -> String {
    let mut spec = String::new();
    for (at, c) in as_pattern(name).char_indices() {
        if "\\,[]\"".contains(c) || (at == 0 && "-~/".contains(c)) {
            spec.push('\\');
        }
        spec.push(c);
    }
    spec
}

/// This prefix negates a spec even where it is escaped.
fn as_pattern(name: &str) -> String {
    name.strip_prefix("exclude:").map_or_else(|| name.to_owned(), |rest| format!("*xclude:{rest}"))
}

fn folded(name: &str) -> String {
    name.trim().to_ascii_lowercase()
}

/// Whether the spec of the name `own` matches the name `other`.
fn matches(own: &str, other: &str) -> bool {
    let (pattern, other) = (folded(&as_pattern(own)), folded(other));
    let inner = pattern.strip_prefix('*').unwrap_or(&pattern);
    match (pattern.starts_with('*'), inner.strip_suffix('*')) {
        (true, Some(middle)) => other.contains(middle),
        (true, None) => other.ends_with(inner),
        (false, Some(start)) => other.starts_with(start),
        (false, None) => other == inner,
    }
}

/// For each test, its name and then the specs that keep out the other tests which that matches.
pub fn specs(tests: &[CatchTest<'_>]) -> Vec<Vec<String>> {
    let mut by_name = HashMap::<String, Vec<&CatchTest<'_>>>::new();
    tests.iter().for_each(|test| by_name.entry(folded(test.name)).or_default().push(test));
    let of_test = |test: &CatchTest<'_>| {
        let pattern = as_pattern(test.name.trim());
        let has_wildcard = pattern.starts_with('*') || pattern.ends_with('*');
        let others = match has_wildcard {
            true => tests.iter().filter(|other| matches(test.name, other.name)).collect(),
            false => by_name[&folded(test.name)].clone(),
        };
        let mut specs = vec![escape(test.name)];
        // A spec with a name matches hidden tests too, which are not in the list.
        specs.extend((!test.tags.contains(&HIDDEN)).then(|| format!("~[{HIDDEN}]")));
        specs.extend(others.into_iter().filter_map(|other| keep_out(test, other)));
        specs
    };
    tests.iter().map(of_test).collect()
}

/// `None` where no spec tells the two apart.
fn keep_out(own: &CatchTest<'_>, other: &CatchTest<'_>) -> Option<String> {
    let tag_of_only = |one: &CatchTest<'_>, rest: &CatchTest<'_>| {
        let tag = one.tags.iter().find(|tag| !rest.tags.iter().any(|it| it.eq_ignore_ascii_case(tag)))?;
        Some(format!("[{}]", tag.replace('\\', r"\\").replace(',', r"\,")))
    };
    match matches(other.name, own.name) {
        false => Some(format!("~{}", escape(other.name))),
        true => tag_of_only(own, other).or_else(|| Some(format!("~{}", tag_of_only(other, own)?))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_tests_that_a_name_matches_are_kept_out() {
        let listed =
            [("a*", ""), ("ab", ""), ("A*c", ""), ("b", "x"), ("B", "x y"), ("c, d", "."), ("*b", "")];
        let tests = listed.map(|(name, tags)| CatchTest { name, tags: tags.split_whitespace().collect() });
        let expected = [
            "a* ~[.] ~ab ~A*c",
            "ab ~[.]",
            "A*c ~[.]",
            "b ~[.] ~[y]",
            "B ~[.] [y]",
            r"c\, d",
            "*b ~[.] ~ab ~b ~B",
        ];
        assert_eq!(specs(&tests).iter().map(|specs| specs.join(" ")).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn the_suites_specs_and_reporters_do_not_reach_a_test() {
        for (args, listing, running) in [
            ("a,b -s [c] --device 0,1", "a,b -s [c] --device 0,1", "-s --device 0,1"),
            (
                "--order rand -r=junit --mine ~[d] --rng-seed=1 e",
                "--mine ~[d] --rng-seed=1 e",
                "--mine --rng-seed=1",
            ),
            ("--shard-count 2 --shard-index=1", "--shard-count 2 --shard-index=1", ""),
        ] {
            let args: Vec<String> = args.split(' ').map(str::to_owned).collect();
            assert_eq!([listing_args(&args).join(" "), running_args(&args).join(" ")], [listing, running]);
        }
    }
}
