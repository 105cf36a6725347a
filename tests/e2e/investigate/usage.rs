//! Suites that pass without ever using their backend.

use crate::support::Project;

fn project(keys: &str) -> Project {
    let project = Project::new(&format!(
        "version: 1
backends:
  acme: {{kind: custom, probe: [./app], libraries: ['libacme.so*']}}
suites:
  mixed: {{kind: commands, tests: {{a: ['true'], b: [./app], c: ['true']}}}}
  idle: {{kind: commands, tests: {{d: [./app], e: [./app]}}, env: {{LD_PRELOAD: stubs/libacme.so}}, {keys}}}"
    ));
    for library in ["libacme.so", "stubs/libacme.so"] {
        project.cc("forensics/acme.c", library, &["-shared", "-fPIC", "-Wl,-soname,libacme.so"]);
    }
    project.cc("forensics/mine.c", "libmine.so", &["-shared", "-fPIC"]);
    project.cc("forensics/app.c", "app", &["-L.", "-lacme", "-lmine", "-Wl,-rpath,$ORIGIN"]);
    project
}

#[test]
fn a_suite_on_a_stub_of_the_driver_is_a_warning_or_an_error() {
    let plain = project("");
    let warnings = plain.run(&[]).exits(0).says("no test of suite idle used").report()["warnings"].clone();
    assert_eq!(warnings.as_array().unwrap().len(), 1);
    plain.run(&["--strict"]).exits(4);
    project("must_use_backend: true").run(&[]).exits(4).says("no test of suite idle used");
    project("must_use_backend: false").run(&["--strict"]).exits(0);
}

#[test]
fn shards_are_judged_together() {
    let project = project("");
    let shards = ["1/3", "2/3", "3/3"].map(|shard| project.run(&["--shard", shard, "--strict"]).exits(0));
    let folders = shards.iter().map(|shard| shard.out.to_str().unwrap());
    let merged = project.ci_into("merged", &["merge"].into_iter().chain(folders).collect::<Vec<_>>());
    assert_eq!(
        merged.exits(4).says("no test of suite idle used").report()["errors"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn a_suites_own_library_path_keeps_the_pins() {
    let project = super::pinned("a: [./app]", "", "");
    let keys = "kind: commands, env: {LD_LIBRARY_PATH: /nowhere},";
    project
        .write("matrix.yaml", project.read("matrix.yaml").replace("kind: commands,", keys))
        .run(&[])
        .exits(0);
}
