//! Backends: real runtimes, the probe's rules, devices, health signals and second runs.

mod devices;
mod diagnose;
mod drivers;
mod gpus;
mod hip;
mod identity;
mod pinned_drivers;
mod probe;
mod real;
mod recover;
mod set_up;
mod vulkan;

use serde_json::Value;

use crate::support::{Project, Ran};

fn quarantined(project: &Project) -> Vec<Value> {
    project.ci(&["quarantine", "list", "--json"]).exits(0).json().as_array().unwrap().clone()
}

/// One field of each test, sorted; `-` where it is null.
fn each(ran: &Ran, field: &str) -> Vec<String> {
    let mut values: Vec<_> =
        ran.tests().iter().map(|test| test[field].as_str().unwrap_or("-").to_owned()).collect();
    values.sort();
    values
}

/// A `commands` suite named `s` of the tests `t1`, `t2`, ..., each of which runs `./test` with its number.
fn numbered_tests(count: usize) -> String {
    let tests: String = (1..=count).map(|n| format!("      t{n}: [./test, '{n}']\n")).collect();
    format!("suites:\n  s:\n    kind: commands\n    tests:\n{tests}")
}

#[track_caller]
fn assert_has(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "no `{words}` in {value}");
}
