//! New pins, and the last good ones.

use serde_json::json;

use super::*;
use crate::support::{must, opted_in};

/// The probe of a version runs that version's script.
fn pinned(versions: &[(&str, &str)]) -> World {
    let backend =
        "kind: custom\n    runtimes: [rt]\n    fallback: last-good\n    env: {RT: '${backend.prefix}'}";
    let world = World::new(&MATRIX.replace("kind: custom", backend));
    for (version, script) in versions {
        world.project.write("behave", script).write("vendor/.keep", "");
        must(
            Command::new("tar")
                .args(["czf", &format!("vendor/rt-{version}.tar.gz"), "behave"])
                .current_dir(&world.project.dir),
        );
    }
    world.probe(". \"$RT/behave\"");
    world
}

fn pin(world: &World, version: &str) {
    let pins = json!({"linux": {"rt": {"version": version, "url": "vendor/rt-{version}.tar.gz"}}});
    world.project.write("dependencies.json", pins.to_string());
}

#[test]
fn a_runner_that_knows_only_the_issue_falls_back_until_new_pins_release_it() {
    let world = pinned(&[("1", WELL), ("2", FAILS), ("3", FAILS), ("4", WELL)]);
    let on = |host, branch| world.on(host).with("GITHUB_REF_NAME", branch);
    pin(&world, "1");
    on("first", "main").run(&[]).exits(0);
    pin(&world, "2");
    on("first", "main").run(&[]).exits(3);
    assert!(world.github.body(1).contains("pin rt: 1 -> 2"));
    pin(&world, "3");
    on("second", "main").run(&[]).exits(3);

    let ran = on("third", "main").run(&[]).exits(0);
    let backend = ran.backend("acme");
    assert_eq!(
        (&backend["fallback"], &backend["pins"]["rt"], &ran.test("a")["outcome"]),
        (&true.into(), &"1".into(), &"pass".into())
    );
    on("third", "main").recheck().says("Still quarantined");

    pin(&world, "4");
    assert_eq!(on("fourth", "topic").run(&[]).exits(0).backend("acme")["pins"]["rt"], "4");
    assert_eq!(world.github.open_issues().len(), 1);
    on("fourth", "main").run(&[]).exits(0).says("on the new pins");
    assert_eq!((world.github.issues().len(), world.github.open_issues().len()), (1, 0));
}

#[test]
fn an_edited_issue_cannot_point_the_fallback_at_another_source() {
    let world = pinned(&[("1", WELL), ("2", FAILS)]);
    for (version, code) in [("1", 0), ("2", 3)] {
        pin(&world, version);
        world.on("first").run(&[]).exits(code);
    }
    let edited = world.github.body(1).replace("vendor/rt-", "elsewhere/rt-");
    world.github.repository().issue(1).body = edited;
    assert_eq!(
        world.on("second").run(&[]).exits(0).says("another source").backend("acme")["fallback"],
        false
    );
}

#[test]
fn one_test_that_new_pins_broke_runs_on_under_its_own_entry_until_pins_mend_it() {
    let world =
        pinned(&[("1", WELL), ("2", &format!("[ \"$1\" != a ] || {CRASHES}")), ("3", WELL)]).with_vendor();
    // It runs the same programs whether or not it crashes.
    world.tests("[ ! -e other ] || exec ./moody finish\n./moody calm && . \"$RT/behave\"");
    let runner = world.on("first");
    for (version, code) in [("1", 0), ("2", 3), ("2", 0)] {
        pin(&world, version);
        assert_eq!(runner.run(&[]).exits(code).test("b")["outcome"], "pass");
    }
    assert_eq!((&world.on("second").list()[0]["test"], world.github.writes().len()), (&"unit/a".into(), 1));
    assert_eq!(world.on("second").run(&[]).exits(0).test("a")["quarantined"], true);
    world.project.write("other", "");
    runner.run(&["--filter", "unit/a"]).exits(1);
    fs::remove_file(world.project.path("other")).unwrap();

    pin(&world, "3");
    runner.run(&[]).exits(0).says("unit/a on acme is released");
    assert!(world.github.open_issues().is_empty());
}

#[test]
fn one_lucky_run_on_new_pins_does_not_release_a_sporadic_crash() {
    let sporadic = |at| format!("[ $((n % 5)) != {at} ] || {CRASHES}");
    let world = pinned(&[("1", &sporadic(1)), ("2", &sporadic(0))]).with_vendor();
    pin(&world, "1");
    world.on("first").run(&[]).exits(3);
    pin(&world, "2");
    world.probe(". \"$RT/behave\"").on("first").run(&[]).says("failed in round 5");
    assert_eq!(world.github.open_issues().len(), 1);
}

#[test]
fn the_real_sporadic_crash_of_the_2023_emulator_is_one_bug_and_2024_releases_it() {
    if !opted_in() {
        return;
    }
    let mut world = World::new(
        "
version: 1
github: {pause: 0s}
backends:
  acme:
    kind: opencl
    runtimes: [rt, compiler, tbb]
    icd: ${backend.prefix}/lib/libintelocl_emu.so
    files: {lib/cl.fpga_emu.cfg: \"CL_CONFIG_DEVICES = fpga-emu\\n\"}
    expect: {device: FPGA Emulation}
    probe: [./cltest, exit_busy, '20000']
suites:
  smoke: {kind: selftest}
",
    );
    world.project = world.project.with_runtime_cache();
    world.project.cc("cltest.c", "cltest", &["-O1", "-lOpenCL", "-lpthread"]);
    let pin = |version: &str| {
        let pins = json!({"linux": {
            "rt": {"pypi": "intel-opencl-rt", "version": version},
            "compiler": {"pypi": "intel-cmplr-lib-rt", "version": version},
            "tbb": {"pypi": "tbb", "version": "2021.13.1"},
        }});
        world.project.write("dependencies.json", pins.to_string());
    };
    pin("2023.2.4");
    // Each of these runners meets the crash by itself, and some runs are lucky.
    for host in ["a", "b", "c"] {
        let caught = (0..20).map(|_| world.on(host).offline().run(&[])).find(|ran| ran.code != Some(0));
        assert_eq!(
            caught.expect("the crash never came").exits(3).backend("acme")["crash"]["signal"],
            "SIGSEGV"
        );
        world.on(host).sync().exits(0);
    }
    assert_eq!(world.github.issues().len(), 1, "{:#?}", world.on("a").list());
    world.on("d").recheck().says("Still quarantined");

    pin("2024.0.3");
    world.edit_matrix("_emu.so", "_emu.so.2023.16.12.0");
    world.on("e").run(&[]).exits(0).says("on the new pins");
    assert!(world.github.open_issues().is_empty());
    println!("{}", world.on("e").ci(&["quarantine", "history"]).stdout);
}

#[test]
fn locking_a_pin_keeps_its_quarantine_but_other_content_does_not() {
    let world = pinned(&[("1", FAILS), ("mended", WELL)]);
    world.edit_matrix("\n    fallback: last-good", "");
    world.probe(&format!("[ -e broken ] || {{ {WELL}; exit; }}; . \"$RT/behave\""));
    pin(&world, "1");
    world.on("first").run(&[]).exits(0);
    world.project.write("broken", "");
    world.on("first").run(&[]).exits(3);
    world.on("first").ci(&["pins", "lock"]).exits(0);
    let probes = world.probes();
    for host in ["first", "second"] {
        assert_eq!(world.on(host).run(&[]).backend("acme")["status"], "quarantined");
    }
    assert_eq!(world.probes(), probes);

    let vendor = world.project.path("vendor");
    std::fs::rename(vendor.join("rt-mended.tar.gz"), vendor.join("rt-1.tar.gz")).unwrap();
    world.on("first").ci(&["pins", "lock", "--update"]).exits(0);
    let ran = world.on("first").run(&[]).exits(0);
    assert_eq!(ran.backend("acme")["changes"][0]["name"], "sources");
    assert_eq!(world.github.open_issues().len(), 0);
}

#[test]
fn locking_a_pin_is_no_change_since_the_last_healthy_run() {
    let world = pinned(&[("1", WELL)]);
    pin(&world, "1");
    world.on("first").run(&[]).exits(0);
    world.on("first").ci(&["pins", "lock"]).exits(0).says("added");
    let backend = world.on("first").run(&[]).exits(0).backend("acme");
    assert!(backend["last_healthy"].is_string() && backend["changes"] == json!([]), "{backend}");
}
