//! An adapter a file: the commands that list and run a framework's tests, and how to read them. No I/O.

mod case;
pub mod catch2;
pub mod commands;
pub mod ctest;
pub mod gtest;
pub mod hooks;
mod lines;
pub mod piglit;
pub mod transcript;
mod verdict;
mod xml;

pub use self::case::{Case, Plan, Rules};
pub use self::lines::Lines;
pub use self::verdict::Verdict;

#[cfg(test)]
mod fuzz;
