//! Crashes: their names, their blame, and the tools that take them further.

mod attempts;
mod blame;
mod folders;
mod runtimes;
mod tools;
mod triage;

use serde_json::Value;

use crate::support::{Project, Ran};

/// A project with a vendor's `libacme.so`, its own `libmine.so`, and `app`, which uses both.
///
/// `suite` holds the keys of the one suite, `s`, and `more` other top-level keys.
fn acme(suite: &str, more: &str) -> Project {
    let project = Project::new(&format!(
        "version: 1
project: {{libraries: ['libmine.so*']}}
backends:
  acme: {{kind: custom, probe: [./app], libraries: ['libacme.so*']}}
suites:
  s: {{kind: commands, {suite}}}
{more}"
    ));
    build_driver(&project, &[]);
    project.cc("forensics/mine.c", "libmine.so", &["-shared", "-fPIC"]);
    build_app(&project, &[]);
    project
}

fn build_driver(project: &Project, flags: &[&str]) {
    project.cc("forensics/acme.c", "libacme.so", &[&["-shared", "-fPIC"], flags].concat());
}

fn build_app(project: &Project, flags: &[&str]) {
    project.cc(
        "forensics/app.c",
        "app",
        &[&["-L.", "-lacme", "-lmine", "-Wl,-rpath,$ORIGIN"], flags].concat(),
    );
}

/// The outcome, blame and rule of a test.
#[track_caller]
fn verdict(ran: &Ran, name: &str) -> String {
    let test = ran.test(name);
    format!("{} {} {}", text(&test["outcome"]), text(&test["crash"]["blame"]), test["crash"]["rule"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("null")
}

fn quarantined(project: &Project) -> Vec<Value> {
    project.ci(&["quarantine", "list", "--json"]).exits(0).json().as_array().unwrap().clone()
}
