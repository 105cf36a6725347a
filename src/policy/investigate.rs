//! Which experiment a failure calls for next, and what the experiments show.
//!
//! A [`Notebook`] holds a [`Subject`] and a row for each [`Setup`] that was tried. `plan` reads it and gives the
//! next setup or an answer, `wording` puts that answer into sentences, and [`likeness`] groups failures.

mod control;
mod group;
mod notebook;
mod plan;
#[cfg(test)]
mod tests;
mod wording;

pub use control::{DriverFacts, Program};
pub use group::{can_inherit, is_investigated, likeness, needs_experiments};
pub use notebook::{Notebook, Setup, Subject, Trial, is_same_failure};
pub use plan::MOST_RUNS;
