//! Backtraces and signatures. No I/O.
//!
//! [`describe`] reads a backtrace's text into threads and frames, chooses the stack that matters, and names
//! the crash by it. A [`CrashContext`] tells it the [`StackReason`] and each library's [`Owner`].

mod context;
mod languages;
mod names;
mod parse;
mod pattern;
mod rules;
mod signature;
mod styles;
#[cfg(test)]
mod tests;
mod threads;
mod trace;

pub use context::{CrashContext, Owner, StackReason};
pub use parse::PROCESS_HEADING;
pub use rules::is_host_library;
pub use signature::{describe, describe_pasted};
