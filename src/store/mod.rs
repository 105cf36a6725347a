//! The state database.

pub mod history;
pub mod outbox;
pub mod quarantine;
