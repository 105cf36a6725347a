use super::*;

fn project(keys: &str) -> Project {
    acme(&format!("{{kind: pytest, path: tests, {keys}}}"))
}

#[test]
fn every_kind_of_case_agrees_with_pytest() {
    let project = project("timeout: 5s");
    project.write("tests/test_a.py", std::fs::read(repo("tests/fixtures/suites/mixed.py")).unwrap());
    let ran = project.run(&["-j1"]).exits(1);
    let id = |name: &str| format!("tests/test_a.py::{name}");
    let table = [
        ("test_passes", "pass", "PASSED"),
        ("test_fails", "fail", "FAILED"),
        ("test_skips", "skip", "SKIPPED"),
        ("test_xfails", "xfail", "XFAIL"),
        ("test_loose_xpass", "pass", "XPASS"),
        ("test_strict_xpass", "xpass", "FAILED"),
        ("test_teardown_fails", "fail", "ERROR"),
        ("TestOdd::test_name[a b::c]", "pass", "PASSED"),
        (r"TestOdd::test_name[[\xe9] -k @x]", "pass", "PASSED"),
        ("test_follows_a_failure", "pass", ""),
        ("test_dies_in_the_driver", "crash", ""),
        ("test_dies_hanging", "timeout", ""),
        ("test_dies_quietly", "fail", ""),
    ];
    let ids = table.map(|(name, ..)| id(name));
    assert_outcomes(
        &ran,
        &ids.iter().zip(table).map(|(id, (_, outcome, _))| (&**id, outcome)).collect::<Vec<_>>(),
    );
    assert_eq!(ran.report()["suites"][0]["stray_files"], serde_json::json!([]));
    let (theirs, _) = alone(&project, &["pytest", "-v", "-k", "not dies", "tests"]);
    for (name, _, word) in table.iter().filter(|(.., word)| !word.is_empty()) {
        assert!(theirs.contains(&format!("{} {word}", id(name))), "{name}\n{theirs}");
    }
    assert_stopped_in(&ran, &id("test_dies_in_the_driver"), "acme_crash");
    assert_stopped_in(&ran, &id("test_dies_hanging"), "acme_hang");
    assert!(log(&ran, &id("test_dies_in_the_driver")).contains("last words"));
    assert!(log(&ran, &id("test_fails")).contains("assert 1 + 1 == 3"));
    let passed = log(&ran, &id("test_passes"));
    assert!(passed.contains("words of test_passes") && !passed.contains("##ci-orch"), "{passed}");
}

#[test]
fn a_broken_module_or_a_stale_id_costs_no_other_test() {
    let project = project("");
    project.write("tests/test_broken.py", "import no_such_module\n");
    project.write("tests/test_optional.py", "import pytest\npytest.importorskip('no_such_module')\n");
    project.write(
        "tests/test_stale.py",
        "import os, pytest\nfirst = not os.path.exists('listed')\nopen('listed', 'w')\n\
         @pytest.mark.parametrize('n', [0, 1 if first else 2, 3])\ndef test(n): pass\n",
    );
    let ran = project.run(&["-j1"]).exits(1);
    assert_outcomes(
        &ran,
        &[
            ("tests/test_broken.py", "fail"),
            ("tests/test_optional.py", "skip"),
            ("tests/test_stale.py::test[0]", "pass"),
            ("tests/test_stale.py::test[1]", "fail"),
            ("tests/test_stale.py::test[3]", "pass"),
        ],
    );
    assert!(detail(&ran, "tests/test_broken.py").contains("No module named"));
}

#[test]
fn arguments_choose_tests_and_none_is_no_success() {
    let project = project("runner: [python3, -m, pytest], args: [-k, fast]");
    project.write("tests/test_a.py", "def test_fast(): pass\ndef test_slow(): assert 0\n");
    assert_outcomes(&project.run(&[]).exits(0), &[("tests/test_a.py::test_fast", "pass")]);
    project.write("tests/test_a.py", "");
    project.run(&[]).exits(4).says("it has no tests");
}

#[test]
fn the_last_try_decides_where_a_plugin_tries_again() {
    let project = project("");
    // What pytest-rerunfailures does.
    let plugin = r#"
from _pytest.runner import runtestprotocol

def pytest_runtest_protocol(item, nextitem):
    for last in (False, True):
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in runtestprotocol(item, nextitem=nextitem, log=False):
            if report.failed and not last:
                report.outcome = "rerun"
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
"#;
    project.write("tests/conftest.py", plugin).write("tests/test_a.py", "def test_a(): assert 1 == 2\n");
    let ran = project.run(&[]).exits(1);
    assert!(detail(&ran, "tests/test_a.py::test_a").contains("assert 1 == 2"));
}

#[test]
fn a_known_failure_does_not_hide_one_outside_the_tests() {
    let tear_down = "@pytest.fixture(scope='session', autouse=True)\ndef pool():\n    yield\n    assert not live, 'leaked'";
    for (check, mark, reason) in [
        (tear_down, "", "session fixture `pool` failed"),
        (tear_down, "@pytest.mark.xfail", "session fixture `pool` failed"),
        ("def pytest_sessionfinish(session):\n    if live: session.exitstatus = 1", "", "failed the session"),
        ("def pytest_unconfigure():\n    assert not live, 'leaked'", "", "leaked"),
    ] {
        let project = project("baseline: known.csv");
        let tests = format!(
            "import pytest\nfrom conftest import live\ndef test_leaks(): live.append(1)\n\
             def test_passes(): pass\n{mark}\ndef test_known(): assert 0\n"
        );
        project
            .write("tests/conftest.py", format!("import pytest\nlive = []\n{check}\n"))
            .write("tests/test_a.py", tests);
        let [leaks, passes, known] =
            ["leaks", "passes", "known"].map(|name| format!("tests/test_a.py::test_{name}"));
        project.write("known.csv", if mark.is_empty() { format!("{known},Fail\n") } else { String::new() });
        let ran = project.run(&["-j1"]).exits(1);
        assert_outcomes(&ran, &[(&leaks, "fail"), (&passes, "pass"), (&known, "xfail")]);
        assert!(detail(&ran, &leaks).contains(reason), "{}", ran.text());
    }
}
