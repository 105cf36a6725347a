//! The properties of one test that matter when it runs.

use std::time::Duration;

use super::environment::EnvironmentProperties;
use super::pattern::Patterns;
use super::resources::ResourceProperties;

#[derive(Debug, Default)]
pub struct Properties {
    pub will_fail: bool,
    pub skip_code: Option<i64>,
    pub pass: Patterns,
    pub fail: Patterns,
    pub skip: Patterns,
    pub timeout_after: Option<(Patterns, Duration)>,
    pub required_files: Vec<String>,
    /// Where its program may be by the time that it starts, if that was missing from the list.
    pub program_places: Vec<String>,
    pub environment: EnvironmentProperties,
    pub resources: ResourceProperties,
}
