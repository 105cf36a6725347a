//! `scripts/test` on a host where nothing can be installed, with a stand-in for cargo.

use std::process::Command;

use crate::support::{Project, Ran, must, repo};

/// Has four tests, and obeys `--skip` only for the one that needs `spirv-val`.
const CARGO: &str = r#"spirv=spirv::the_validator_of_khronos_accepts_it
case "$*" in
*--list*) printf 'sample::%s: test\n' passes skips last $spirv ;;
*--no-fail-fast*)
  case "$*" in *--skip=::the_validator_of_khronos*) ;; *) echo "test sample::$spirv ... FAILED" ;; esac
  echo '<sample::skips> no moon' >>"$CI_ORCH_TEST_SKIPS"
  printf 'test sample::%s ... ok\n' passes skips
  [ "$LAST" != aborts ] || exit 134
  echo "test sample::last ... $LAST"
  echo 'test result: ok. 3 passed; 0 failed; 0 ignored; 0 measured'
  [ "$LAST" = ok ] ;;
esac"#;

/// Runs `script` as user `uid`, with `last` as the result of the last test.
fn run(script: &str, uid: u32, last: &str) -> Ran {
    let host = Project::empty();
    host.script("cargo", CARGO).script("id", &format!("echo {uid}")).script("cc", "echo \"${1#*=}\"");
    host.script("apt-get", "exit 100").script("apt-cache", "true");
    let basics =
        "for name in bash dirname env grep ls mkdir mktemp nproc rm sed; do ln -s $(command -v $name); done";
    must(Command::new("sh").args(["-c", basics]).current_dir(&host.dir));
    let mut command = Command::new(repo(script));
    command
        .arg("sample::")
        .env_clear()
        .env("PATH", &host.dir)
        .env("HOME", host.beside("home"))
        .env("LAST", last);
    Ran::new(command.output().unwrap(), Default::default())
}

#[test]
fn what_cannot_be_installed_is_named_and_its_tests_are_skipped() {
    let ran = run("scripts/test", 1000, "ok")
        .exits(0)
        .says("git is missing: apt-get needs root or sudo")
        .says("lit is missing: python3 cannot make a virtual environment")
        .says("act is missing: it comes from conda-forge, which needs micromamba")
        .says("test result: ok. 2 passed; 0 failed; 1 ignored");
    let ending = "SKIPPED sample::spirv::the_validator_of_khronos_accepts_it: spirv-tools is missing: apt-get needs root or sudo
SKIPPED sample::skips: no moon
2 passed, 0 failed, 2 skipped
";
    assert!(ran.stdout.ends_with(ending), "{}", ran.text());
    run("scripts/test", 0, "ok").exits(0).says("git is missing: this distribution has no such package");
}

#[test]
fn in_ci_a_missing_tool_is_an_error() {
    let ran = run(".ci/run", 1000, "ok").exits(1).says("git is missing").says("in CI every tool is needed");
    assert_eq!(ran.stdout, "");
}

#[test]
fn a_test_that_fails_or_gives_no_result_fails_the_script() {
    run("scripts/test", 1000, "FAILED").exits(1).says("FAILED sample::last\n1 passed, 1 failed, 2 skipped");
    run("scripts/test", 1000, "aborts").exits(1).says("FAILED 1 tests gave no result");
}
