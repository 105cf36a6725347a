//! Each kind of backend: its environment, probe and self-tests.

/// Does the work of a child that ci-orch started, if this process is one.
pub fn child_main() -> Option<std::process::ExitCode> {
    None
}
