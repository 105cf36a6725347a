//! Describes a tool that finds a test's own mistakes. `exec/` runs it.

use std::path::Path;

use crate::model::case::{Env, Wrapper};
use crate::model::investigation::Flag;

pub struct Checker {
    pub name: &'static str,
    /// How to get it, to follow "it is not installed;".
    pub fix: &'static str,
    /// It is a simulator, which runs in place of the driver.
    pub replaces_driver: bool,
    /// How to run a test under it; `None` where it is not installed.
    pub wrapper: fn(&CheckerHost<'_>) -> Option<Wrapper>,
    /// The first mistake that it names in its log and the test's output.
    pub read: fn(&str) -> Option<Flag>,
    /// Whether that text shows that it was at work, and did not give up.
    pub has_checked: fn(&str) -> bool,
}

pub struct CheckerHost<'a> {
    /// The environment of the backend's tests.
    pub env: &'a Env,
    /// Looks for a program in the pins and on the tests' `PATH`.
    pub find_program: &'a dyn Fn(&str) -> Option<String>,
    /// Where it should write its findings, since frameworks hide what a passing test prints.
    pub log: &'a Path,
}
