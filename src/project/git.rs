//! What git says about the project. All of it is absent outside a checkout.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::model::case::Env;
use crate::model::text::short_hash;
use crate::sys::run_helper;

/// A diff of a large checkout on a network disk can take minutes.
const TIME_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default)]
pub struct Git {
    /// With a hash of the uncommitted changes to tracked files after a `+`.
    pub commit: Option<String>,
    pub branch: Option<String>,
}

impl Git {
    pub(super) fn of(folder: &Path, env: &Env) -> Self {
        if !folder.ancestors().any(|folder| folder.join(".git").exists()) {
            return Self::default();
        }
        let Some(head) = output(env, folder, &["rev-parse", "HEAD", "--abbrev-ref", "HEAD"]) else {
            return Self::default();
        };
        let head = String::from_utf8_lossy(&head);
        let mut lines = head.lines().map(str::to_owned);
        let (commit, branch) = (lines.next(), lines.next().filter(|branch| branch != "HEAD"));
        let changes = output(env, folder, &["diff", "--no-ext-diff", "--full-index", "HEAD"]);
        let mark = changes.filter(|diff| !diff.is_empty()).map(|diff| format!("+{}", short_hash([diff])));
        Self { commit: commit.map(|commit| commit + &mark.unwrap_or_default()), branch }
    }
}

/// The content of `file` at `commit`, if the checkout has that commit.
pub fn file_at(env: &Env, commit: &str, file: &Path) -> Option<Vec<u8>> {
    let object = format!("{commit}:./{}", file.file_name()?.to_str()?);
    output(env, file.parent()?, &["cat-file", "blob", "--end-of-options", &object])
}

pub fn output(env: &Env, folder: &Path, args: &[&str]) -> Option<Vec<u8>> {
    let mut git = Command::new("git");
    git.arg("--no-optional-locks").args(args).current_dir(folder).env_clear().envs(env);
    let output = run_helper(&mut git, TIME_LIMIT).ok()?;
    output.status.success().then_some(output.stdout)
}
