//! The words that every other folder shares. No I/O.

pub mod attempt;
pub mod case;
pub mod code;
pub mod crash;
pub mod cut;
pub mod event;
pub mod exit;
pub mod fingerprint;
pub mod lock;
pub mod quarantine;
pub mod report;
pub mod secrets;
pub mod text;
