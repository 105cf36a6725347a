//! What `ctest -N -V` says of tests that have no command in the JSON, or are left out of it.

#[derive(Debug, PartialEq, Eq)]
pub struct UnresolvedTest {
    pub name: String,
    pub disabled: bool,
    /// `None` where the test has no command in this configuration.
    pub program: Option<MissingProgram>,
}

/// CTest looks for a program only when its test starts, so a fixture may build it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct MissingProgram {
    pub name: String,
    pub places: Vec<String>,
    /// `None` where the text does not show where each one ends.
    pub args: Option<Vec<String>>,
}

pub fn parse(text: &str) -> Vec<UnresolvedTest> {
    let (mut tests, mut lines) = (Vec::new(), text.lines());
    let mut missing = None;
    while let Some(line) = lines.next() {
        if let Some(name) = line.strip_prefix("Could not find executable ") {
            let places = lines.by_ref().skip(1).take_while(|line| !line.is_empty()).map(str::to_owned);
            missing = Some(MissingProgram { name: name.to_owned(), places: places.collect(), args: None });
        }
        let Some((number, command)) = line.split_once(": Test command: ") else { continue };
        let program = missing.take().map(|program| MissingProgram { args: arguments(command), ..program });
        if program.is_none() && command != "NOT_AVAILABLE" {
            continue;
        }
        let label = format!("#{number}: ");
        let name = lines.find_map(|line| line.strip_prefix("  Test")?.trim_start().strip_prefix(&label));
        tests.extend(name.map(|name| UnresolvedTest {
            name: name.strip_suffix(" (Disabled)").unwrap_or(name).to_owned(),
            disabled: name.ends_with(" (Disabled)"),
            program,
        }));
    }
    tests
}

/// Each is in quotes, and nothing in it is escaped.
fn arguments(text: &str) -> Option<Vec<String>> {
    if text.is_empty() {
        return Some(Vec::new());
    }
    let args = text.strip_prefix(" \"")?.strip_suffix('"')?.split("\" \"");
    args.map(|arg| (!arg.contains('"')).then(|| arg.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tests_without_a_program_are_kept() {
        let text = "\n1: Test command: /bin/true\n  Test  #1: a\n\n2: Test command: NOT_AVAILABLE\n\
            Labels: x\n  Test  #2: b c (Disabled)\nCould not find executable p\nLooked in the following places:\n\
            p\nDebug/p\n\n10: Test command:  \"x y\" \"\"\n10: Working Directory: /b\n  Test #10: d\n";
        let program = MissingProgram {
            name: "p".into(),
            places: vec!["p".into(), "Debug/p".into()],
            args: Some(vec!["x y".into(), String::new()]),
        };
        let expected = [
            UnresolvedTest { name: "b c".into(), disabled: true, program: None },
            UnresolvedTest { name: "d".into(), disabled: false, program: Some(program) },
        ];
        assert_eq!(parse(text), expected);
        assert_eq!([" \"a\"b\"", " \"two"].map(arguments), [None, None]);
    }
}
