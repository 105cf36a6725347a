//! Backtraces, signatures and blame. No I/O.

pub mod blame;

use crate::model::crash::Crash;

/// Begins each process's part of a backtrace file.
pub const PROCESS_HEADING: &str = "Process:";

/// Whose code a program or library is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Project,
    Backend,
    /// One of the host's libraries, which works for whoever called it.
    Host,
    /// A kernel that the backend compiled.
    Kernel,
    Test,
}

/// Why a stack was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// With the signal's name.
    Fault(&'a str),
    Hang,
    /// The process wrote a watched file.
    Write,
}

/// What is known about a process beside its stacks.
pub struct Scene<'a> {
    pub event: Event<'a>,
    /// `SUITE/NAME`.
    pub test: &'a str,
    /// The path of its program.
    pub program: &'a str,
    pub owner: &'a dyn Fn(&str) -> Owner,
}

pub fn describe(_: &str, scene: &Scene) -> Crash {
    let signal = if let Event::Fault(signal) = scene.event { Some(signal.to_owned()) } else { None };
    Crash { signal, ..Crash::default() }
}

pub fn is_host_library(path: &str) -> bool {
    ["/lib", "/usr/lib"].iter().any(|start| path.starts_with(start)) && path.contains(".so")
}
