//! ci-orch, a CI test-matrix orchestrator for GPU and accelerator backends.
//!
//! The product is the command line; this library offers only its entry point.

mod backend;
mod cli;
mod config;
mod crash;
mod daemon;
mod engine;
mod github;
mod model;
mod policy;
mod report;
mod runtime;
mod sandbox;
mod store;
mod suite;

pub use cli::main;
