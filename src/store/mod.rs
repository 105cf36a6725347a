//! The state database.

mod database;
pub mod history;
pub mod outbox;
pub mod quarantine;
pub mod runs;
mod schema;

pub use database::{Store, is_damage};
