//! What may leave the host.

use std::process::Command;

use super::{POCL, repro, reproduced, run_alone, with_calls};
use crate::fake_github::FakeGitHub;
use crate::support::must;

const QUICK: [&str; 2] = ["--budget", "0s"];

#[test]
fn anonymizing_leaves_no_name_or_comment_and_refuses_a_binary() {
    let project = with_calls(POCL, &["linking", "binary"]);
    repro(&project, "pocl", "bad/binary", &["--anonymize", "--budget", "0s"])
        .exits(4)
        .says("names cannot be changed");
    assert_eq!(std::fs::read_dir(project.path("bug")).unwrap().count(), 0);
    reproduced(&project, "pocl", "bad/linking", &["--anonymize", "--budget", "0s"]);
    let all = project.read("bug/repro.c") + &project.read("bug/README.md");
    assert!(["sauce", "secret", "carry", "linking", "/tmp"].iter().all(|word| !all.contains(word)), "{all}");
    run_alone(&project, "pocl").says("ended with 139");
}

#[test]
fn a_secret_in_a_buffer_is_replaced() {
    let project = with_calls(POCL, &["secret"]).with_env("MY_PASSWORD", "AAAABBBBCCCC");
    repro(&project, "pocl", "bad/secret", &QUICK).exits(0).says("A secret in its data was replaced");
    assert!(!project.read("bug/repro.c").contains("0x42424242"));
    let project = project.with_env("MY_PASSWORD", "BBBB");
    repro(&project, "pocl", "bad/secret", &QUICK).exits(0);
    assert!(project.read("bug/repro.c").contains("0x42424242"), "what is too short for a secret stays");
}

#[test]
fn it_enters_a_bundle_or_an_issue_only_by_its_flag() {
    let (github, project) = (FakeGitHub::start(), with_calls(POCL, &["maps"]));
    repro(&project, "pocl", "bad/maps", &["--issue", "1"]).exits(2).says("GITHUB_TOKEN");
    let project = github.connect(project);
    project.write(
        "matrix.yaml",
        project.read("matrix.yaml") + "\nquarantine: {trigger: any-crash, threshold: 1}",
    );
    reproduced(&project, "pocl", "bad/maps", &QUICK);
    let signature =
        project.run(&["--suite", "bad", "--no-investigate"]).exits(3).test("maps")["crash"]["signature"]
            .clone();
    assert!(!github.body(1).contains("*out == 42") && github.comments(1).is_empty());
    for (flags, is_in) in [(&[][..], false), (&["--repro", "bug"], true)] {
        project.ci(&[&["bundle", signature.as_str().unwrap(), "-o", "crash.tar"], flags].concat()).exits(0);
        let packed = must(Command::new("tar").arg("xOf").arg(project.path("crash.tar")));
        assert_eq!(packed.contains("*out == 42"), is_in);
    }
    reproduced(&project, "pocl", "bad/maps", &["--budget", "0s", "--issue", "1"]);
    assert!(
        github.comments(1)[0].contains("*out == 42") && github.comments(1)[0].contains("**Got:** SIGSEGV")
    );
}

#[test]
fn a_file_of_the_users_is_never_overwritten() {
    let project = with_calls(POCL, &["maps"]);
    project.write("bug/README.md", "Mine.");
    repro(&project, "pocl", "bad/maps", &[]).exits(2).says("would be overwritten");
    assert_eq!(project.read("bug/README.md"), "Mine.");
}
