use super::*;

const CONFIG: &str = r#"
import lit.formats, os
config.name = "demo"
config.suffixes = [".test"]
config.test_format = lit.formats.ShTest()
config.test_source_root = os.path.dirname(__file__)
config.substitutions.append(("%tool", os.path.abspath(config.test_source_root + "/../tool")))
config.environment["PATH"] += ":/usr/lib/llvm-14/bin"
"#;

fn project(keys: &str, config: &str, tests: &[(&str, &str)]) -> Project {
    let project = acme(&format!("{{kind: lit, path: test, {keys}}}"));
    let llvm = std::fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path().join("bin"));
    let llvm =
        llvm.into_iter().find(|folder| folder.join("not").exists()).expect("LLVM's `not` is installed");
    project.write("test/lit.cfg.py", CONFIG.replace("/usr/lib/llvm-14/bin", llvm.to_str().unwrap()) + config);
    for (name, text) in tests {
        project.write(&format!("test/{name}"), text);
    }
    project
}

#[test]
fn every_kind_of_test_agrees_with_lit_but_for_crashes() {
    let table = [
        ("pass.test", "RUN: echo words of pass", "pass", "PASS"),
        ("fail.test", "RUN: false", "fail", "FAIL"),
        ("skip.test", "REQUIRES: gpu\nRUN: false", "skip", "UNSUPPORTED"),
        ("xfail.test", "XFAIL: *\nRUN: false", "xfail", "XFAIL"),
        ("xfail-assert.test", "XFAIL: *\nRUN: %tool assert", "xfail", "XFAIL"),
        ("xpass.test", "XFAIL: *\nRUN: true", "xpass", "XPASS"),
        ("no-run-line.test", "", "fail", "UNRESOLVED"),
        ("deliberate.test", "RUN: not --crash %tool crash", "pass", "PASS"),
        ("sub dir/é [1] @x.test", "RUN: true", "pass", "PASS"),
        ("crash.test", "RUN: %tool crash", "crash", "FAIL"),
        ("xfail-crash.test", "XFAIL: *\nRUN: %tool abort", "crash", "XFAIL"),
        ("hang.test", "RUN: %tool hang", "timeout", ""),
    ];
    let project = project("timeout: 5s", "", &table.map(|(name, text, ..)| (name, text)));
    let ran = project.run(&["-j1"]).exits(1);
    assert_outcomes(&ran, &table.map(|(name, _, outcome, _)| (name, outcome)));
    let (theirs, _) = alone(&project, &["lit", "-a", "--filter-out=hang", "test"]);
    for (name, .., word) in table.iter().filter(|(.., word)| !word.is_empty()) {
        assert!(theirs.contains(&format!("\n{word}: demo :: {name} (")), "{name}\n{theirs}");
    }
    assert_stopped_in(&ran, "crash.test", "acme_crash");
    assert_stopped_in(&ran, "xfail-crash.test", "acme_abort");
    assert_stopped_in(&ran, "hang.test", "acme_hang");
    assert!(
        log(&ran, "pass.test").contains("words of pass") && !log(&ran, "fail.test").contains("words of pass")
    );
}

#[test]
fn the_backend_reaches_tests_whatever_the_configuration_passes_on() {
    let config = r#"
assert config.environment["ACME_MODE"] == "emu" and lit_config.params["devices"] == "acme"
config.environment = {"PATH": config.environment["PATH"], "CUDA_VISIBLE_DEVICES": "0", "LD_LIBRARY_PATH": "/own"}
"#;
    let keys = "args: [--param, 'devices=${backend.name}'], env: {OF_SUITE: '1'}";
    let project = project(keys, config, &[("env.test", "RUN: sh -c env | sort")]);
    let project = project.with_env("UNRELATED", "1").with_env("SYCL_UR_TRACE", "1");
    let ran = project.run(&[]).exits(0);
    let seen = log(&ran, "env.test");
    for variable in
        ["ACME_MODE=emu", "CUDA_VISIBLE_DEVICES=5", "OF_SUITE=1", "SYCL_UR_TRACE=1", "LD_LIBRARY_PATH=/own:/"]
    {
        assert!(seen.contains(variable), "{variable}\n{seen}");
    }
    assert!(!seen.contains("UNRELATED"));
}

#[test]
fn the_configuration_loads_once_a_batch_and_its_time_limit_wins() {
    let config =
        "open(config.test_source_root + '/../../loads', 'a').write('x')\nconfig.maxIndividualTestTime = 3\n";
    let tests = [("a.test", "RUN: true"), ("b.test", "RUN: true"), ("c.test", "RUN: %tool hang")];
    let project = project("", config, &tests);
    let ran = project.run(&["-j1"]).exits(1);
    assert_outcomes(&ran, &[("a.test", "pass"), ("b.test", "pass"), ("c.test", "timeout")]);
    assert_stopped_in(&ran, "c.test", "acme_hang");
    assert_eq!(std::fs::read_to_string(project.beside("loads")).unwrap(), "xx");
}

#[test]
fn a_parallelism_group_of_one_takes_turns() {
    let config = "lit_config.parallelism_groups['gpu'] = 1\nconfig.parallelism_group = 'gpu'\n";
    let turn = "RUN: /bin/mkdir %S/../../turn && sleep 0.3 && rmdir %S/../../turn";
    project("", config, &[("a.test", turn), ("b.test", turn)]).run(&["-j2"]).exits(0);
}

#[test]
fn a_suite_that_only_skips_or_cannot_load_is_no_success() {
    let tests = [("a.test", "RUN: true")];
    project("", "config.unsupported = True\n", &tests).run(&[]).exits(4);
    let ran = project("", "lit_config.fatal('no compiler')\n", &tests).run(&[]).says("no compiler");
    assert_ne!(ran.code, Some(0));
}
