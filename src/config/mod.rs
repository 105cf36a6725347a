//! The matrix and the pins: raw text to validated types. No I/O.

pub mod backend;
pub mod daemon;
pub mod matrix;
pub mod quarantine;
pub mod slurm;
pub mod suite;
pub mod values;
pub mod pins;
pub mod parse;
pub mod resolve;
pub mod text;
pub mod variables;
mod yaml;
