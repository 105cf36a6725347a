//! What the operating system does for every folder below, each thing written once.

mod cancel;
pub mod signals;

pub use cancel::Cancel;
