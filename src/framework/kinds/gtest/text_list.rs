//! What `--gtest_list_tests` prints, where that can be read in only one way.

/// The suite and the name of each test. `None` unless there are some, and every line from the first suite on has
/// a name that C++ could spell: the program may print lines of its own, and a test may register any name.
pub fn parse(text: &str) -> Option<Vec<(&str, &str)>> {
    let (mut tests, mut group, mut has_test) = (Vec::new(), None, true);
    for line in text.lines() {
        if let Some(test) = line.strip_prefix("  ") {
            tests.push((group?, plain_name(test, "  # GetParam() = ")?));
            has_test = true;
            continue;
        }
        match plain_name(line, ".  # TypeParam = ")
            .filter(|name| *name != line)
            .or_else(|| plain_name(line.strip_suffix('.')?, "\n"))
        {
            Some(name) if has_test => (group, has_test) = (Some(name), false),
            None if group.is_none() => {}
            _ => return None,
        }
    }
    (has_test && !tests.is_empty()).then_some(tests)
}

/// The name at the start of `line`, if nothing but `comment` follows it.
fn plain_name<'l>(line: &'l str, comment: &str) -> Option<&'l str> {
    let length = line.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"_/".contains(byte)).count();
    let (name, rest) = line.split_at(length);
    (length > 0 && (rest.is_empty() || rest.starts_with(comment))).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_that_is_beyond_doubt_is_read() {
        let plain =
            "Running main() from a.cc\nA.\n  b\n  c/0  # GetParam() = \"B.\"\nT/0.  # TypeParam = int\n  d\n";
        assert_eq!(parse(plain), Some(vec![("A", "b"), ("A", "c/0"), ("T/0", "d")]));
        for text in [
            "",
            "A.\n",
            "  b\n",
            "Loading.\nA.\n  b\n",
            "A.\n  b\nbye\n",
            "A.\n  b c\n",
            "A.\n  b\nodd one.\n  c\n",
            "odd one.\n  c\n",
            "A.\n  é\n",
        ] {
            assert_eq!(parse(text), None, "{text:?}");
        }
    }
}
