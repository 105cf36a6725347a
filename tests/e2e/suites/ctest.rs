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
t(groups "test $CTEST_RESOURCE_GROUP_COUNT/$CTEST_RESOURCE_GROUP_0/$CTEST_RESOURCE_GROUP_0_GPUS = 1/gpus/id:0,slots:2"
  RESOURCE_GROUPS gpus:2)
"#,
    );
    let ran = project.run(&[]).exits(0);
    assert!(detail(&ran, "moves").contains("the backend's value was kept"));
}
