//! An adapter a file: the commands that list and run a framework's tests, and how to read them. No I/O.

mod case;

pub use case::{Case, Plan};
