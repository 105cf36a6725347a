//! Help texts, and a check of command lines against the real parser.

use std::process::Command;

use crate::support::{BIN, Project, must};

/// Why ci-orch would refuse a shell line that starts with its name. Nothing is run: `--help` is added,
/// which the parser obeys only once it has taken all that comes before.
pub fn refusal(line: &str) -> Option<String> {
    let Some(words) = shlex::split(line) else { return Some("its quotes do not match".into()) };
    let is_shell = |word: &String| {
        ["--", "<", "...", "…"].contains(&word.as_str())
            || word.starts_with(['|', '&', ';', '>'])
            || word.starts_with("2>")
            || word.starts_with("<<")
    };
    let words: Vec<&String> = words.iter().skip(1).take_while(|word| !is_shell(word)).collect();
    let output = Project::empty().command(&[]).args(&words).arg("--help").output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    let first = error.lines().next().unwrap_or_default();
    // A placeholder such as N or $COUNT need not parse, and prose may name an option without its value.
    let value = first.strip_prefix("error: invalid value '").and_then(|rest| rest.split('\'').next());
    let is_placeholder = value.is_some_and(|it| it.contains('$') || it.starts_with(char::is_uppercase));
    let fine = output.status.success() || is_placeholder || first.contains("a value is required");
    (!fine).then(|| first.to_owned())
}

#[test]
fn the_check_of_command_lines_can_fail() {
    assert_eq!(refusal("ci-orch pins prune --older-than 30d | tee log"), None);
    for wrong in ["ci-orch pin", "ci-orch pins prune --older", "ci-orch pins prune --older-than soon"] {
        assert!(refusal(wrong).is_some(), "{wrong}");
    }
}

#[test]
fn every_help_has_an_example_that_parses() {
    let (mut waiting, mut seen, mut faults) = (vec![Vec::<String>::new()], 0, Vec::new());
    while let Some(path) = waiting.pop() {
        let help = must(Command::new(BIN).args(&path).arg("--help").env("COLUMNS", "400"));
        let listed =
            help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        waiting.extend(
            names
                .filter(|name| !["", "help"].contains(name))
                .map(|name| [&path[..], &[name.into()]].concat()),
        );

        let name = format!("ci-orch {}", path.join(" "));
        let examples = help.split_once("\nExample").map_or("", |(_, rest)| rest).replace("\\\n", " ");
        let lines: Vec<&str> =
            examples.lines().filter_map(|line| Some(&line[line.find("ci-orch ")?..])).collect();
        if !lines.iter().any(|line| line.starts_with(&name)) {
            faults.push(format!("`{name} --help` has no example of itself"));
        }
        faults.extend(
            lines.iter().filter_map(|line| Some(format!("`{name} --help`: {line}: {}", refusal(line)?))),
        );
        seen += 1;
    }
    assert!(seen > 25, "only {seen} commands were found");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
