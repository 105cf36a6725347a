//! The built-in tests of each kind of backend, as commands.

use crate::config::backend::{Backend, BackendKind};
use crate::model::case::Command;

pub struct SelfTest {
    pub name: String,
    /// Exit 77 is a skip.
    pub command: Command,
}

pub fn selftests(backend: &Backend) -> Vec<SelfTest> {
    let names: &[&str] = match backend.kind {
        BackendKind::Custom => &[],
        _ => &["memory", "vector-add"],
    };
    let exe = std::env::current_exe().unwrap_or_default().display().to_string();
    names
        .iter()
        .map(|name| SelfTest {
            name: (*name).into(),
            command: Command::new([exe.as_str(), "--backend-child", name]),
        })
        .collect()
}
