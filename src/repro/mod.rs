//! From a recording of OpenCL calls to a small C program.
//!
//! The layer in `shims/` writes the records of [`wire`], for the functions that [`api`] describes. They are read
//! into a [`Trace`](trace::Trace). A replay of one gives [`Results`](results::Results), in which [`difference`]
//! finds a wrong one. [`reduce`] shrinks a trace, and [`c_program`] prints it.
//! [`lifetimes`] and [`padding`] find a test's own mistakes in it.

pub mod anonymize;
pub mod api;
pub mod c_program;
mod c_values;
mod constants;
pub mod difference;
pub mod functions;
#[allow(dead_code, reason = "the layer uses the rest")]
mod includes;
#[cfg(test)]
#[allow(dead_code, reason = "only the layer uses it, and it is tested here")]
mod layout;
pub mod lifetimes;
pub mod minimize;
mod needs;
pub mod padding;
pub mod recording;
pub mod reduce;
pub mod results;
mod source;
#[cfg(test)]
mod tests;
pub mod trace;
#[allow(dead_code, reason = "the layer uses the rest")]
pub mod wire;
