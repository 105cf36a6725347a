//! The supervisor that starts, traces, snapshots and ends tests, and the debugger that reads its snapshots.

/// Does the work of a child that ci-orch started, if this process is one.
pub fn child_main() -> Option<std::process::ExitCode> {
    None
}
