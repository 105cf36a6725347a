//! Settings that CTest's list does not show: the hooks of `CTestCustom.cmake`, and the resource file.
//!
//! Those files are programs, so `ctest` itself runs them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::properties::Properties;
use crate::framework::case::{Case, CasePlan};
use crate::framework::host::{ListError, ListProcess, SuiteHost};
use crate::framework::listing;
use crate::model::case::{Command, Constraints, Stage};
use crate::model::test_result::{SET_UP, TEAR_DOWN};
use crate::model::text::shell_line;

#[derive(Debug, Default)]
pub struct ProjectSettings {
    before: Vec<String>,
    after: Vec<String>,
    ignored: Vec<String>,
    pub resource_spec_file: Option<String>,
}

impl ProjectSettings {
    pub fn of_custom_file(
        ctest: &Command,
        folder: &Path,
        host: &dyn SuiteHost,
        process: &mut dyn ListProcess,
    ) -> Result<Self, ListError> {
        Self::read(["CTestCustom.cmake", "CTestCustom.ctest"], ctest, folder, host, process)
    }

    pub fn of_test_file(
        ctest: &Command,
        folder: &Path,
        host: &dyn SuiteHost,
        process: &mut dyn ListProcess,
    ) -> Result<Self, ListError> {
        Self::read(["CTestTestfile.cmake", "DartTestfile.txt"], ctest, folder, host, process)
    }

    fn read(
        names: [&str; 2],
        ctest: &Command,
        folder: &Path,
        host: &dyn SuiteHost,
        process: &mut dyn ListProcess,
    ) -> Result<Self, ListError> {
        let mut files = names.into_iter().map(|name| folder.join(name));
        let Some(file) = files.find(|file| host.file_kind(file).is_some()) else {
            return Ok(Self::default());
        };
        let script = host.install(&[("settings.cmake", include_str!("../../hooks/ctest_settings.cmake"))])?;
        let written = process.file("settings");
        let command = (ctest.clone().args(["-S", &script.join("settings.cmake").to_string_lossy()]))
            .env("CI_ORCH_CTEST_READ", file.to_string_lossy())
            .env("CI_ORCH_CTEST_WRITE", written.to_string_lossy());
        let output = process.run(&Command { cwd: Some(folder.to_owned()), ..command }, &written)?;
        listing::parse_text(output, &file, host, |text| Ok(Self::parse(text)))
    }

    fn parse(text: &str) -> Self {
        let values = |name: &str| -> Vec<String> {
            let values = text.split('\x1e').filter_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
            values.filter(|value| !value.is_empty()).map(str::to_owned).collect()
        };
        Self {
            before: values("CUSTOM_PRE_TEST"),
            after: values("CUSTOM_POST_TEST"),
            ignored: values("CUSTOM_TESTS_IGNORE"),
            resource_spec_file: values("RESOURCE_SPEC_FILE").pop(),
        }
    }

    /// Older versions run the hooks even to list. So they list from a folder that has the same tests and no hooks.
    pub fn listing_folder(&self, folder: &Path, host: &dyn SuiteHost) -> Result<PathBuf> {
        if self.before.is_empty() && self.after.is_empty() {
            return Ok(folder.to_owned());
        }
        let tests = format!("subdirs({})\n", quoted(&folder.to_string_lossy()));
        let ignored: Vec<_> = self.ignored.iter().map(|name| quoted(&name.replace(';', r"\;"))).collect();
        let custom = format!("set(CTEST_CUSTOM_TESTS_IGNORE {})\n", ignored.join(" "));
        host.install(&[("CTestTestfile.cmake", &tests), ("CTestCustom.cmake", &custom)])
    }

    /// The commands of each hook, as one case that ends at the first failure.
    pub fn hooks(&self, folder: &Path) -> Vec<Case> {
        let hook = |(name, stage, lines): (&str, Stage, &Vec<String>)| {
            let commands: Vec<Vec<String>> = lines.iter().map(|line| split(line)).collect();
            let command = match &commands[..] {
                [] => return None,
                [only] => Command::new(only),
                several => {
                    // The subshell keeps a word such as `exit` from being the shell's own.
                    let lines = several.iter().map(|argv| format!("(exec {})", shell_line(argv)));
                    Command::new(["/bin/sh", "-c", &Vec::from_iter(lines).join(" && ")])
                }
            };
            let plan = CasePlan {
                command: Command { cwd: Some(folder.to_owned()), ..command },
                constraints: Constraints { stage, ..Constraints::default() },
                rules: Some(Arc::new(Properties::default())),
                ..CasePlan::default()
            };
            Some(Case::planned(name.to_owned(), plan))
        };
        let hooks = [(SET_UP, Stage::SetUp, &self.before), (TEAR_DOWN, Stage::TearDown, &self.after)];
        hooks.into_iter().filter_map(hook).collect()
    }
}

/// As one argument of a CMake command.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$"))
}

/// CTest starts a hook with no shell. Quotes count only at the start of a word, and a backslash only outside them.
fn split(line: &str) -> Vec<String> {
    let (mut words, mut letters) = (Vec::new(), line.chars().peekable());
    while let Some(&first) = letters.peek() {
        match first {
            ' ' | '\t' => _ = letters.next(),
            '"' | '\'' => words.push(letters.by_ref().skip(1).take_while(|&it| it != first).collect()),
            _ => {
                let mut word = String::new();
                while let Some(letter) = letters.next_if(|it| !matches!(it, ' ' | '\t')) {
                    word.extend(if letter == '\\' { letters.next() } else { Some(letter) });
                }
                words.push(word);
            }
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_is_split_as_ctest_splits_it() {
        for (line, words) in [
            ("a  b\tc ", &["a", "b", "c"][..]),
            (r#"sh -c "a \ b" '' 'c "d"'"#, &["sh", "-c", r"a \ b", "", r#"c "d""#]),
            (r#"a\ b c="d e" > f"#, &["a b", "c=\"d", "e\"", ">", "f"]),
            ("'open", &["open"]),
        ] {
            assert_eq!(split(line), words, "{line}");
        }
    }
}
