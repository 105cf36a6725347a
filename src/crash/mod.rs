//! Backtraces, signatures and blame. No I/O.

pub mod blame;
mod names;
mod parse;
mod rules;
mod signature;
mod styles;
#[cfg(test)]
mod tests;
mod threads;
mod trace;

pub use rules::is_host_library;
pub use signature::describe;

use crate::model::crash::Crash;

/// A regex that is compiled when it is first used.
macro_rules! pattern {
    ($($part:literal),+ $(,)?) => {{
        static REGEX: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!($($part),+)).expect("the tests compile every pattern")
        });
        &*REGEX
    }};
}
use pattern;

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
    /// Only the text can tell.
    Pasted,
}

/// What is known about a process beside its stacks.
pub struct Scene<'a> {
    pub event: Event<'a>,
    /// Whose a program or library is, by its path.
    pub owner: &'a dyn Fn(&str) -> Owner,
    /// The library through which the backend is loaded, where its entry names one.
    pub driver: Option<&'a str>,
    /// Knows vendors' libraries by name. Signatures use only this, so that they are the same under any matrix.
    pub is_vendor: fn(&str) -> bool,
}

/// What a text says by itself, with no matrix to tell whose each library is.
pub fn describe_pasted(text: &str, is_vendor: fn(&str) -> bool) -> Crash {
    let owner = |path: &str| match path {
        _ if is_vendor(path) => Owner::Backend,
        _ if is_host_library(path) => Owner::Host,
        _ => Owner::Test,
    };
    describe(text, &Scene { event: Event::Pasted, owner: &owner, driver: None, is_vendor })
}
