//! What a test can reach by default, and with `isolate`.

use std::net::TcpListener;

use super::{has, in_each_mode, outcome, project, sh};

/// The outcomes of `tests` under `isolate`, for an ordinary user; `None` where this host cannot give it.
fn outcomes(mode: &str, isolate: &str, tests: &[(&str, String)]) -> Option<Vec<String>> {
    let project = project(mode, &format!("isolate: {{{isolate}}},"), tests);
    project.write("results/.keep", "");
    let project = project.unprivileged();
    let ability = isolate.split_once(':').map(|(key, _)| format!("isolate.{key}"));
    let needs_namespaces = mode == "namespaces" && !has(&project, "namespaces");
    if needs_namespaces || ability.is_some_and(|ability| !has(&project, &ability)) {
        return None;
    }
    let ran = project.run(&[]);
    Some(tests.iter().map(|(name, _)| outcome(&ran, name)).collect())
}

#[track_caller]
fn check(isolate: &str, tests: &[(&str, String)], isolated: &[&str]) {
    in_each_mode(|mode| {
        outcomes(mode, "", tests).inspect(|got| assert_eq!(*got, vec!["pass"; tests.len()], "{mode}"));
        outcomes(mode, isolate, tests).inspect(|got| assert_eq!(got, isolated, "{mode}"));
    });
}

#[test]
fn an_isolated_network_has_a_loopback_of_its_own() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let python = |code: &str| format!("[python3, -c, {}]", sh(&format!("from socket import *; {code}")));
    let tests = [
        (
            "ours",
            python(&format!("create_connection(('127.0.0.1', {}))", server.local_addr().unwrap().port())),
        ),
        ("its-own", python("s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())")),
    ];
    check("network: true", &tests, &["fail", "pass"]);
}

#[test]
fn isolated_files_are_read_only_but_for_the_tests_own() {
    let tests = [
        ("project", sh("echo >>matrix.yaml")),
        ("named", sh("cat matrix.yaml >results/copy")),
        ("private", sh("mkdir $TMPDIR/a && touch $TMPDIR/b && mv $TMPDIR/b $TMPDIR/a && echo >/dev/null")),
    ];
    check("files: true, writable: [results]", &tests, &["fail", "pass", "pass"]);
}

#[test]
fn an_isolated_tmp_hides_the_hosts_and_keeps_the_project() {
    let outside = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let tests = [
        ("hosts", sh(&format!("test -e {}", outside.path().display()))),
        ("project", sh("test -e $PWD/matrix.yaml && touch $TMPDIR/a && rm $(mktemp /tmp/XXXXXX)")),
    ];
    check("tmp: true", &tests, &["fail", "pass"]);
}

#[test]
fn a_crash_under_isolation_is_caught_as_any_other() {
    let isolate = "isolate: {network: true, files: true, tmp: true},";
    let project = project("auto", isolate, &[("segv", "[./zoo, segv]")]).unprivileged();
    if ["isolate.network", "isolate.files", "isolate.tmp"].iter().all(|ability| has(&project, ability)) {
        let ran = project.run(&[]).exits(1);
        assert_eq!(ran.test("segv")["crash"]["function"], "write_null");
        assert!(ran.test("segv")["crash"]["degraded"].is_null());
    }
}
