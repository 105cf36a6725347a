//! The blame table, on real crashes in a small vendor library.

use serde_json::json;

use super::{acme, build_app, build_driver, quarantined, text, verdict};

const THREE_ALIKE: &str = "tests: {a: [./app, copy, a], b: [./app, copy, b], c: [./app, copy, c]}";

#[test]
fn a_driver_that_aborts_at_exit_is_a_crash_though_the_test_printed_passed() {
    let project = acme("tests: {direct: [./app, busy], piped: './app busy | grep Passed'}", "");
    let ran = project.run(&[]).exits(1);
    for name in ["direct", "piped"] {
        let test = ran.test(name);
        assert_eq!(verdict(&ran, name), "crash unknown 6");
        assert_eq!([&test["crash"]["signal"], &test["crash"]["function"]], ["SIGABRT", "acme_shut_down"]);
        assert!(ran.file_at(&test["log"]).contains("Passed"));
    }
}

#[test]
fn one_crash_is_blamed_by_whose_code_it_is_in() {
    let tests = "bad-buffer: [./app, copy], other: [./app, fill], own: [./app, own], mine: [./app, mine], \
                 heap: [./app, heap], heap-too: [./app, heap, too]";
    let project = acme(&format!("tests: {{{tests}}}"), "");
    let ran = project.run(&[]).exits(1).says("any-crash");
    for (name, expected, module, function) in [
        ("bad-buffer", "crash unknown 6", "libacme.so", "acme_store"),
        ("other", "crash unknown 6", "libacme.so", "acme_fill"),
        ("own", "crash test 5", "app", "own_mistake"),
        ("mine", "crash test 1", "libmine.so", "mine_select_device"),
        ("heap", "crash unknown 6", "app", "free_twice"),
    ] {
        let crash = &ran.test(name)["crash"];
        assert_eq!(verdict(&ran, name), expected, "{name}");
        assert_eq!([&crash["module"], &crash["function"]], [module, function]);
        assert!(ran.file_at(&crash["backtrace"]).contains(function));
    }
    let signatures: std::collections::HashSet<String> =
        ran.tests().iter().map(|test| test["crash"]["signature"].as_str().unwrap().to_owned()).collect();
    assert_eq!(signatures.len(), 6);
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_probe_that_crashes_in_the_projects_library_quarantines_nothing() {
    let project = acme("tests: {a: [./app]}", "");
    project
        .write("matrix.yaml", project.read("matrix.yaml").replace("probe: [./app]", "probe: [./app, mine]"));
    let crash = &project.run(&[]).exits(1).backend("acme")["crash"];
    assert_eq!([&crash["blame"], &crash["module"]], ["test", "libmine.so"]);
    assert!(quarantined(&project).is_empty());
}

#[test]
fn one_crash_in_three_tests_quarantines_the_backend_and_spares_the_rest() {
    let tests: Vec<String> = (0..6).map(|n| format!("t{n}: [./app, copy, '{n}']")).collect();
    let project = acme(&format!("tests: {{{}}}", tests.join(", ")), "");
    let ran = project.run(&["-j1"]).exits(3);
    let mut verdicts: Vec<String> = (0..6).map(|n| verdict(&ran, &format!("t{n}"))).collect();
    verdicts.sort();
    assert_eq!(verdicts, [["crash backend 3"; 3], ["not-run null null"; 3]].concat());
    let entries = quarantined(&project);
    assert_eq!((entries.len(), &entries[0]["test"]), (1, &json!(null)));
}

#[test]
fn three_crashes_after_only_the_project_changed_are_not_the_backends() {
    let project = acme(&THREE_ALIKE.replace("copy", "fine"), "");
    project.run(&[]).exits(0);
    project.write("matrix.yaml", project.read("matrix.yaml").replace("fine", "copy"));
    build_app(&project, &["-O1"]);
    let ran = project.run(&[]).exits(1);
    assert_eq!(verdict(&ran, "c"), "crash unknown 6");
    assert!(text(&ran.test("c")["crash"]["why"]).contains("the project changed"));
    assert!(quarantined(&project).is_empty());
}

#[test]
fn a_new_pin_that_breaks_one_unchanged_test_of_fifty_quarantines_that_test() {
    let fine: String = (1..50).map(|n| format!(", t{n}: [./app, '{n}']")).collect();
    let project = acme(&format!("tests: {{scan: [./app, scan]{fine}}}"), "");
    let matrix = project.read("matrix.yaml").replace("kind: custom,", "kind: custom, runtimes: [acme],");
    project.write("matrix.yaml", matrix);
    std::fs::remove_file(project.path("libacme.so")).unwrap();
    let pin = |version: &str, flag: &str| {
        let folder = format!("vendor/{version}");
        project.cc("forensics/acme.c", &format!("{folder}/lib/libacme.so"), &["-shared", "-fPIC", flag]);
        let archive = format!("{folder}.tar.gz");
        let mut tar = std::process::Command::new("tar");
        crate::support::must(tar.current_dir(&project.dir).args(["czf", &archive, "-C", &folder, "lib"]));
        let pins = json!({"linux": {"acme": {"version": version, "url": "vendor/{version}.tar.gz"}}});
        project.write("dependencies.json", pins.to_string());
    };
    pin("1.0", "-DSOUND");
    project.run(&[]).exits(0);

    pin("1.1", "-DREGRESSED");
    let ran = project.run(&[]).exits(3).says("1.0 -> 1.1");
    assert_eq!(verdict(&ran, "scan"), "crash backend 4");
    assert_eq!(ran.tests().iter().filter(|test| test["outcome"] == "pass").count(), 49);
    assert_eq!(ran.backend("acme")["status"], "ok");
    let entries = quarantined(&project);
    assert_eq!((entries.len(), text(&entries[0]["test"])), (1, "s/scan"));
    assert_eq!(project.run(&[]).exits(0).test("scan")["quarantined"], true);
}

#[test]
fn a_test_that_changed_with_the_driver_is_not_a_regression() {
    let project = acme("tests: {scan: [./app, scan]}", "");
    project.run(&[]).exits(0);
    build_driver(&project, &["-DREGRESSED"]);
    build_app(&project, &["-O1"]);
    assert_eq!(verdict(&project.run(&[]).exits(1), "scan"), "crash unknown 6");
}

#[test]
fn nor_is_one_whose_script_changed() {
    let project = acme("tests: {listed: [./script], shell: 'sh script'}", "");
    project.script("script", "./app").run(&[]).exits(0);
    build_driver(&project, &["-DREGRESSED"]);
    let ran = project.script("script", "./app scan").run(&[]).exits(1);
    assert_eq!([verdict(&ran, "listed"), verdict(&ran, "shell")], ["crash unknown 6"; 2]);
}

#[test]
fn the_trigger_chooses_the_policy() {
    let unlike = "tests: {a: [./app, copy], b: [./app, fill], c: [./app, own]}";
    let project = acme(unlike, "quarantine: {trigger: any-crash}");
    let ran = project.run(&[]).exits(3);
    assert!(text(&ran.test("c")["crash"]["why"]).contains("any-crash"));
    assert_eq!(quarantined(&project).len(), 1);

    let project = acme(THREE_ALIKE, "quarantine: {trigger: never}");
    assert_eq!(verdict(&project.run(&[]).exits(1), "a"), "crash backend 3");
    assert!(quarantined(&project).is_empty());
}

#[test]
fn hangs_are_named_and_never_count_against_the_backend() {
    let project = acme("timeout: 2s, tests: {a: './app finish; true'}", "quarantine: {threshold: 1}");
    let ran = project.run(&[]).exits(1);
    let crash = &ran.test("a")["crash"];
    assert_eq!(verdict(&ran, "a"), "timeout unknown 6");
    assert_eq!([&crash["signal"], &crash["function"]], [&json!(null), &json!("acme_finish")]);
    assert_eq!(ran.file_at(&crash["backtrace"]).matches("Process: ").count(), 2);
}
