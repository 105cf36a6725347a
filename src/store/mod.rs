//! The state database.

mod database;
pub mod history;
pub mod journal;
pub mod logs;
pub mod outbox;
pub mod quarantine;
pub mod reports;
pub mod runs;
mod schema;

pub use database::{Store, is_damage};
