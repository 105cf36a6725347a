//! The text that goes with a reproducer, to be pasted as a bug report.

use super::markdown::{cell, fence, prose};

/// Every README, program and script has this, so that a later `repro` knows that it may replace them.
pub const MARK: &str = "Made by `ci-orch repro`";

#[derive(Clone, Debug, Default)]
pub struct Readme {
    pub title: String,
    /// What kind of thing this is, in a sentence or two.
    pub summary: String,
    /// The device, the driver and the like, each with its name.
    pub versions: Vec<(String, String)>,
    pub commands: Vec<String>,
    pub expected: String,
    pub got: String,
    /// The top of the stack.
    pub stack: Vec<String>,
    pub notes: Vec<String>,
    /// What of the project's it holds.
    pub holds: String,
}

impl Readme {
    pub fn markdown(&self) -> String {
        let versions = self.versions.iter().map(|(name, value)| format!("| {name} | {} |\n", cell(value)));
        let stack = if self.stack.is_empty() {
            String::new()
        } else {
            format!("\n{}", fence(&self.stack.join("\n")))
        };
        let notes: String = self.notes.iter().map(|note| format!("- {}\n", prose(note))).collect();
        format!(
            "# {}\n\n{}\n\n| | |\n|---|---|\n{}\n{}\n**Expected:** {}\n\n**Got:** {}\n{stack}\n{notes}- {} {MARK}.\n",
            prose(&self.title),
            self.summary,
            versions.collect::<String>(),
            fence(&self.commands.join("\n")),
            prose(&self.expected),
            prose(&self.got),
            self.holds,
        )
    }
}

/// A reproducer's files as one comment on an issue; `None` where one is no text, or they do not fit.
pub fn comment(files: &[(&str, Vec<u8>)]) -> Option<String> {
    const LONGEST: usize = 60_000;
    let ((_, readme), others) = files.split_last()?;
    let mut text = str::from_utf8(readme).ok()?.to_owned();
    for (name, bytes) in others {
        text += &format!(
            "\n<details><summary>{name}</summary>\n\n{}\n</details>\n",
            fence(str::from_utf8(bytes).ok()?)
        );
    }
    (text.len() <= LONGEST).then_some(text)
}
