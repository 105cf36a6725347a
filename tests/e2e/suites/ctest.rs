use super::*;

/// `t(NAME SHELL_LINE PROPERTIES...)` adds a test.
fn project(tests: &str) -> Project {
    let project = acme("{kind: ctest, path: build, build: cmake -S . -B build}");
    let head = r#"
cmake_minimum_required(VERSION 3.22)
project(demo NONE)
enable_testing()
function(t name line)
  add_test(NAME "${name}" COMMAND sh -c "${line}")
  set_tests_properties("${name}" PROPERTIES LABELS demo ${ARGN})
endfunction()
"#;
    project.write("CMakeLists.txt", format!("{head}{tests}"));
    project
}

#[test]
fn every_property_agrees_with_ctest_but_for_crashes() {
    let table = [
        ("pass", r#""true""#, "pass", "Passed"),
        ("fail", r#""exit 77""#, "fail", "Failed"),
        ("odd [é] name*", r#""true""#, "pass", "Passed"),
        ("disabled", r#""false" DISABLED ON"#, "skip", "Disabled"),
        ("skip-code", r#""exit 3" SKIP_RETURN_CODE 3"#, "skip", "Skipped"),
        ("skip-text", r#""echo no gpu && false" SKIP_REGULAR_EXPRESSION "no g.u""#, "skip", "Skipped"),
        (
            "pass-text",
            r#""echo a && echo b{2} && false" PASS_REGULAR_EXPRESSION "^a.b{2}""#,
            "pass",
            "Passed",
        ),
        ("last-line", r#""printf done" PASS_REGULAR_EXPRESSION "done$""#, "fail", "Failed"),
        ("label", r#""echo '<CTestLabel>BAD</CTestLabel>'" FAIL_REGULAR_EXPRESSION BAD"#, "pass", "Passed"),
        ("own-env", r#""test $CTEST_INTERACTIVE_DEBUG_MODE = 1""#, "pass", "Passed"),
        ("no-pass-text", r#""true" PASS_REGULAR_EXPRESSION done"#, "fail", "Failed"),
        (
            "fail-text",
            r#""seq 300000 && echo BAD && seq 300000" FAIL_REGULAR_EXPRESSION BAD"#,
            "fail",
            "Failed",
        ),
        ("will-fail", r#""false" WILL_FAIL ON"#, "xfail", "Passed"),
        ("will-not-fail", r#""true" WILL_FAIL ON"#, "xpass", "Failed"),
        ("folder", r#""test -f tool" WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}"#, "pass", "Passed"),
        ("files", r#""true" REQUIRED_FILES absent"#, "fail", "Not Run"),
        (
            "env",
            r#""test $A = x:1" ENVIRONMENT A=1 ENVIRONMENT_MODIFICATION A=path_list_prepend:x"#,
            "pass",
            "Passed",
        ),
        ("crash", r#""exec ../tool crash" WILL_FAIL ON"#, "crash", "Exception"),
        ("text-crash", r#""echo ok && exec ../tool crash" PASS_REGULAR_EXPRESSION ok"#, "crash", "Exception"),
        ("shell-crash", r#""../tool crash || exit 1" WILL_FAIL ON"#, "crash", "Passed"),
        ("hang", r#""../tool hang" TIMEOUT 2"#, "timeout", "Timeout"),
    ];
    let tests: String = table.iter().map(|(name, rest, ..)| format!("t(\"{name}\" {rest})\n")).collect();
    let project = project(&(tests + "add_test(NAME unbuilt COMMAND no-such-program)\n"));
    let ran = project.run(&[]).exits(1);
    assert_outcomes(
        &ran,
        &[&table.map(|(name, _, outcome, _)| (name, outcome))[..], &[("unbuilt", "fail")]].concat(),
    );
    let (theirs, _) = alone(&project, &["ctest", "--test-dir", "build", "-j2"]);
    for (name, .., word) in table {
        let line = theirs.lines().find(|line| line.contains(&format!(": {name} ."))).unwrap();
        assert!(line.contains(word), "{line}");
    }
    assert_stopped_in(&ran, "shell-crash", "acme_crash");
    assert_stopped_in(&ran, "hang", "acme_hang");
}

#[test]
fn fixtures_order_and_locks_hold() {
    let project = project(
        r#"
t(cleanup "test -f used && rm ready used" FIXTURES_CLEANUP db)
t(user "test -f ready && sleep 0.2 && touch used" FIXTURES_REQUIRED db)
t(setup "sleep 0.2 && touch ready" FIXTURES_SETUP db)
t(second "test -f first" DEPENDS first)
t(first "sleep 0.2 && touch first")
t(lock-a "mkdir held && sleep 0.3 && rmdir held" RESOURCE_LOCK gpu)
t(lock-b "mkdir held && sleep 0.3 && rmdir held" RESOURCE_LOCK gpu)
t(serial "mkdir held && sleep 0.3 && rmdir held" RUN_SERIAL ON)
t(builds "ln -sf /bin/sh late" FIXTURES_SETUP program)
add_test(NAME built-late COMMAND ./late -c "test $0 = given" given)
set_tests_properties(built-late PROPERTIES FIXTURES_REQUIRED program)
t(bad-setup "false" FIXTURES_SETUP bad)
t(bad-user "true" FIXTURES_REQUIRED bad)
"#,
    );
    let mut found = outcomes(&project.run(&["-j2"]).exits(1));
    found.retain(|_, outcome| outcome != "pass");
    assert_eq!(found, [("bad-setup".into(), "fail".into()), ("bad-user".into(), "not-run".into())].into());
    let ran = project.run(&["--filter", "/user$"]).exits(0);
    assert_outcomes(&ran, &[("setup", "pass"), ("user", "pass"), ("cleanup", "pass")]);
}

#[test]
fn a_test_stays_on_the_device_that_it_was_given() {
    let project = project(
        r#"
t(moves "test $CUDA_VISIBLE_DEVICES = 5" ENVIRONMENT CUDA_VISIBLE_DEVICES=0)
t(hides "test -z $CUDA_VISIBLE_DEVICES" ENVIRONMENT CUDA_VISIBLE_DEVICES=)
t(groups "test $CTEST_RESOURCE_GROUP_COUNT/$CTEST_RESOURCE_GROUP_0/$CTEST_RESOURCE_GROUP_0_GPUS = 1/gpus/id:5,slots:2"
  RESOURCE_GROUPS gpus:2)
"#,
    );
    let ran = project.run(&[]).exits(0);
    assert!(detail(&ran, "moves").contains("the backend's value was kept"));
}

/// A build folder written by hand, on a backend with no devices.
fn by_hand(tests: &str, keys: &str) -> Project {
    let project = Project::empty();
    let suite = format!("{{kind: ctest, path: build, {keys}}}");
    project.write(
        "matrix.yaml",
        format!("version: 1\nbackends: {{b: {{kind: custom}}}}\nsuites: {{s: {suite}}}\n"),
    );
    project.write("build/CTestTestfile.cmake", tests);
    project
}

#[test]
fn tests_of_one_name_all_run_and_a_baseline_excuses_the_one_that_it_did() {
    let tests = "add_test(dup true)\nadd_test(dup false)\nadd_test(\"dup (2)\" false)\n";
    let project = by_hand(tests, "baseline: known.csv");
    project.write("known.csv", "dup (2),Fail\n");
    let ran = project.run(&[]).exits(1);
    assert_outcomes(&ran, &[("dup", "pass"), ("dup (2)", "xfail"), ("dup (2) (2)", "fail")]);
}

#[test]
fn a_test_that_the_configuration_lacks_fails() {
    let tests = r#"
add_test(always true)
if(CTEST_CONFIGURATION_TYPE STREQUAL Release)
  add_test(built sh -c "test $CMAKE_CONFIG_TYPE = Release")
else()
  add_test(built NOT_AVAILABLE)
endif()
"#;
    let project = by_hand(tests, "args: [-C, Release]");
    let ran = project.run(&[]).exits(0);
    assert_outcomes(&ran, &[("always", "pass"), ("built", "pass")]);
    let project = by_hand(tests, "");
    let ran = project.run(&[]).exits(1);
    assert_outcomes(&ran, &[("always", "pass"), ("built", "fail")]);
    assert!(by_hand(tests, "args: [-R, built]").run(&[]).exits(4).text().contains("[-C, Release]"));
}

#[test]
fn hooks_run_once_around_each_shard_and_nothing_excuses_them() {
    let tests = r#"
add_test(a sh -c "echo test >>order")
add_test(b sh -c "echo test >>order")
add_test(ignored false)
"#;
    let custom = r#"
set(CTEST_CUSTOM_PRE_TEST "sh -c 'echo pre >>order'" "test ! -e bad-pre")
set(CTEST_CUSTOM_POST_TEST "sh -c 'echo post >>order && ! rm bad-post'")
set(CTEST_CUSTOM_TESTS_IGNORE ignored)
"#;
    let project = by_hand(tests, "baseline: known.csv, retries: 2");
    project.write("build/CTestCustom.cmake", custom);
    let order = |expected: &str| {
        let file = project.dir.join("build/order");
        assert_eq!(std::fs::read_to_string(&file).unwrap().replace('\n', " ").trim(), expected);
        std::fs::remove_file(file).unwrap();
    };
    alone(&project, &["ctest", "--test-dir", "build"]);
    order("pre test test post");
    project.run(&["-j2"]).exits(0);
    order("pre test test post");
    for shard in ["1/2", "2/2"] {
        project.run(&["--shard", shard]).exits(0);
        order("pre test post");
    }

    project.write("known.csv", "(tear-down),Fail\n");
    project.write("build/bad-post", "");
    assert_eq!(outcomes(&project.run(&["--filter", "/a$"]).exits(1))["(tear-down)"], "fail");
    order("pre test post");
    project.write("known.csv", "(set-up),Fail\n");
    project.write("build/bad-pre", "");
    assert_eq!(outcomes(&project.run(&[]).exits(1))["a"], "not-run");
    order("pre");
}

const RESOURCE_FILE: &str =
    r#"{"version": {"major": 1, "minor": 0}, "local": [{"ports": [{"id": "p"}, {"id": "q"}]}]}"#;

/// Each test holds a folder that is named after what it was given.
const RESOURCE_TESTS: &str = r#"
set(hold "test -n \"$CTEST_RESOURCE_GROUP_0_PORTS\" && mkdir $CTEST_RESOURCE_GROUP_0_PORTS && sleep 0.2")
foreach(name a b c d greedy)
  add_test(${name} sh -c "${hold} && rmdir $CTEST_RESOURCE_GROUP_0_PORTS")
  set_tests_properties(${name} PROPERTIES RESOURCE_GROUPS ports:1 FIXTURES_REQUIRED spec)
endforeach()
set_tests_properties(greedy PROPERTIES RESOURCE_GROUPS 3,ports:1)
"#;

#[test]
fn no_two_tests_hold_one_resource_of_the_resource_file() {
    for (head, keys) in
        [("", "args: [--resource-spec-file, r.json]"), ("set(CTEST_RESOURCE_SPEC_FILE r.json)", "")]
    {
        let project = by_hand(&format!("{head}{RESOURCE_TESTS}"), keys);
        project.write("build/r.json", RESOURCE_FILE);
        let ran = project.run(&["-j4"]).exits(1);
        assert_outcomes(
            &ran,
            &[("a", "pass"), ("b", "pass"), ("c", "pass"), ("d", "pass"), ("greedy", "fail")],
        );
        assert!(detail(&ran, "greedy").contains("too few `ports`"));
    }
}

#[test]
fn a_fixture_can_write_the_resource_file() {
    let head = r#"
add_test(describe cp ../r.json made.json)
set_tests_properties(describe PROPERTIES FIXTURES_SETUP spec GENERATED_RESOURCE_SPEC_FILE made.json)
"#;
    // Debian 12's CTest is older than this property.
    let keys = format!("runner: [{}], exclude: [greedy]", tools("conda/bin/ctest").display());
    let project = by_hand(&format!("{head}{RESOURCE_TESTS}"), &keys);
    project.write("r.json", RESOURCE_FILE);
    assert_eq!(outcomes(&project.run(&["-j4"]).exits(0)).len(), 5);
    project.write("r.json", "{}");
    assert!(detail(&project.run(&[]).exits(1), "describe").contains("is not a resource file"));
}

#[test]
fn processors_count_against_the_jobs() {
    let tests = r#"
foreach(name a b c)
  add_test(${name} sh -c "mkdir held && sleep 0.2 && rmdir held")
endforeach()
set_tests_properties(a b PROPERTIES PROCESSORS 3)
set_tests_properties(c PROPERTIES PROCESSORS 9)
"#;
    by_hand(tests, "").run(&["-j4"]).exits(0);
}
