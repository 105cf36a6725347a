//! `replay` and `bundle`, and the secrets that no file may hold.

use std::process::Command;

use super::{acme, text};
use crate::support::must;

const SECRET: &str = "hunter2-hunter2";

#[test]
fn the_printed_command_repeats_a_crash() {
    let project = acme("env: {MODE: copy}, tests: {\"it's odd\": './app $MODE; exit $?', fine: [./app]}", "");
    let test = project.run(&[]).exits(1).says("ci-orch replay").test("it's odd");
    let words = shlex::split(text(&test["detail"]["replay"])).unwrap();
    let words: Vec<&str> = words.iter().skip(1).map(String::as_str).collect();
    project.ci(&words).exits(1).says(text(&test["crash"]["signature"])).says("acme_store");
    project.ci(&["replay", "--backend", "acme", "s/fine"]).exits(0).says("Passed");
    project.ci(&["replay", "--backend", "acme", "s/fnie"]).exits(2).says("did you mean `s/fine`");
    project.ci(&["replay", "--backend", "acme", "fine"]).exits(2).says("SUITE/NAME");
}

#[test]
fn gdb_stops_in_whichever_process_crashes() {
    let project = acme("env: {MODE: copy}, tests: {direct: [./app, copy], child: [./script]}", "");
    project.script("script", "./app | cat\n./app $MODE\necho survived");
    for test in ["s/direct", "s/child"] {
        let ran = project.ci(&["replay", "--backend", "acme", test, "--gdb"]).exits(0);
        let ran = ran.says("received signal SIGSEGV").says("in acme_copy").says("(gdb)");
        assert!(!ran.text().contains("survived"));
    }
}

#[test]
fn who_wrote_names_the_library_and_the_stack() {
    let project = acme("tests: {a: [./app, dump]}", "");
    project.run(&[]).exits(0).says("--who-wrote cmrt_dump.txt");
    let ask = |file| project.ci(&["replay", "--backend", "acme", "s/a", "--who-wrote", file]).exits(0);
    ask("./cmrt_dump.txt").says("was written by libacme.so, in acme_dump").says("main");
    ask("other.txt").says("Nothing wrote other.txt");
}

#[test]
fn a_bundle_holds_the_evidence_and_no_source_binary_or_secret() {
    let test = "echo token=$GITHUB_TOKEN key=$LICENSE_KEY; touch $LICENSE_KEY.txt; ./app own $LICENSE_KEY";
    let project = acme(&format!("env: {{K: '${{env.LICENSE_KEY}}'}}, tests: {{a: '{test}'}}"), "");
    let project = project.with_env("LICENSE_KEY", SECRET).with_env("GITHUB_TOKEN", "never-shown");
    let ran = project.run(&[]).exits(1);
    let signature = text(&ran.test("a")["crash"]["signature"]).to_owned();

    let packed = project.ci(&["bundle", &signature, "-o", "../crash.tar.gz"]).exits(0);
    let tar = |flags| must(Command::new("tar").arg(flags).arg(project.beside("crash.tar.gz")));
    let (names, whole) = (tar("-tzf"), tar("-xzOf"));
    assert_eq!(names.lines().count(), 4);
    assert!(names.lines().all(|name| packed.stdout.contains(&name["crash/".len()..])));
    for wanted in ["own_mistake", "token= key=***", "./app own", "libacme.so", &signature] {
        assert!(whole.contains(wanted), "no {wanted} in:\n{whole}");
    }
    for unwanted in [SECRET, "CONFIDENTIAL", "\x7fELF"] {
        assert!(!whole.contains(unwanted), "{unwanted} in:\n{whole}");
    }
    let mut grep = Command::new("grep");
    let found =
        grep.args(["-rlF", "-e", SECRET, "-e", "never-shown"]).arg(&ran.out).arg(project.beside("state"));
    assert_eq!(String::from_utf8_lossy(&found.output().unwrap().stdout), "");
    assert!(!ran.text().contains(SECRET));

    std::fs::remove_dir_all(project.beside("state")).unwrap();
    project.ci(&["bundle", &signature, "-o", "../crash.zip"]).exits(2).says("--from");
    let from = ran.out.to_str().unwrap();
    project.ci(&["bundle", &signature[..6], "-o", "../crash.zip", "--from", from]).exits(0);
    assert_eq!(
        zip::ZipArchive::new(std::fs::File::open(project.beside("crash.zip")).unwrap()).unwrap().len(),
        4
    );
}
