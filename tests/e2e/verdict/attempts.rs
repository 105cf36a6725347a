//! Every attempt at a test is kept, and no later one hides an earlier one's failure.

use super::*;

/// A test's attempts less the experiments, which must be these, each as `PURPOSE OUTCOME`.
#[track_caller]
fn attempts(ran: &Ran, name: &str, expected: &[&str]) -> Vec<Value> {
    let mut all = ran.test(name)["attempts"].as_array().cloned().unwrap_or_default();
    all.retain(|attempt| attempt["purpose"] != "experiment");
    let brief = |attempt: &Value| format!("{} {}", text(&attempt["purpose"]), text(&attempt["outcome"]));
    assert_eq!(all.iter().map(brief).collect::<Vec<_>>(), expected, "{}", ran.text());
    all
}

/// Writes `./steps`, whose runs do each of `steps` in turn, and then the last for ever.
fn write_steps(project: &Project, steps: &[&str]) {
    let (last, earlier) = steps.split_last().unwrap();
    let arms: String = earlier.iter().enumerate().map(|(n, step)| format!("{n}) {step};;\n")).collect();
    let count = "n=$(wc -l <../count); echo >>../count";
    project.write("../count", "").script("steps", &format!("{count}\ncase $n in\n{arms}*) {last};;\nesac"));
}

#[test]
fn a_known_crash_on_a_retry_does_not_excuse_a_wrong_answer() {
    let suite = "retries: 1, tests: {t: [./steps]}";
    let project = acme("", suite);
    write_steps(&project, &["./app", "exec ./app fill"]);
    project.run(&[]).exits(0);
    project.write("matrix.yaml", matrix("env: {ACME_MODE: fast},", suite)).run(&[]).exits(3);
    assert_eq!(project.run(&[]).exits(0).test("t")["quarantined"], true);

    write_steps(&project, &["echo 2 + 2 is 5; exit 1", "exec ./app fill"]);
    let ran = project.run(&[]).exits(1);
    let attempts = attempts(&ran, "t", &["first fail", "retry crash"]);
    assert_eq!(ran.file_at(&attempts[0]["log"]), "2 + 2 is 5\n");
    assert_eq!(ran.test("t")["quarantined"], false);
}

#[test]
fn each_crash_among_the_retries_is_in_the_report() {
    let project = acme("", "retries: 2, tests: {t: [./steps]}");
    write_steps(&project, &["exec ./app own", "exec ./app fill", "true"]);
    let ran = project.run(&[]).exits(0);
    assert_eq!(outcomes(&ran), ["t=flaky"]);
    let attempts = attempts(&ran, "t", &["first crash", "retry crash", "retry pass"]);
    assert_crash_kept(&ran, &attempts[0]["crash"], "own_mistake");
    assert_crash_kept(&ran, &attempts[1]["crash"], "acme_fill");
}

#[test]
fn a_crash_among_the_repeats_does_not_hide_the_hangs() {
    let project = acme("", "timeout: 3s, tests: {t: [./steps]}");
    write_steps(&project, &["exec ./app own", "exec ./app finish"]);
    let ran = project.run(&["--repeat", "3", "-j1"]).exits(1);
    let attempts = attempts(&ran, "t", &["first crash", "repeat timeout", "repeat timeout"]);
    assert_crash_kept(&ran, &attempts[0]["crash"], "own_mistake");
    assert!(ran.file_at(&attempts[2]["crash"]["backtrace"]).contains("acme_finish"));
    let summary = ran.file("summary.md");
    assert!(regex::Regex::new("(?i)hang|hung|timed out|timeout").unwrap().is_match(&summary), "{summary}");
}

#[test]
fn a_pass_on_another_device_does_not_hide_a_crash_in_the_tests_own_code() {
    let project = acme("probe: [./probe], devices: [left, right],", "tests: {t: [./steps]}");
    project.script("probe", r#"test ! -e "${0%/*}/../dead-$CI_ORCH_DEVICE""#);
    write_steps(&project, &["touch ../dead-$CI_ORCH_DEVICE; exec ./app own", "true"]);
    let ran = project.run(&["--strict"]);
    assert_eq!(outcomes(&ran), ["t=flaky"]);
    attempts(&ran, "t", &["first crash", "other-device pass"]);
    assert_crash_kept(&ran, &ran.test("t")["crash"], "own_mistake");
    ran.exits(1);
}

#[test]
fn a_caught_fault_keeps_its_stack_only_if_the_test_then_fails() {
    let project = acme("", "tests: {fails: [./caught, '9'], recovers: [./caught, '0']}");
    project.cc("verdict/caught.c", "caught", &["-L.", "-lacme", "-Wl,-rpath,$ORIGIN"]);
    let ran = project.run(&[]).exits(1);
    assert_eq!(outcomes(&ran), ["fails=fail", "recovers=pass"]);
    assert_eq!(ran.test("recovers")["crash"], Value::Null);
    assert_crash_kept(&ran, &ran.test("fails")["crash"], "acme_fill");
}
