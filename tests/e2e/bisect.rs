//! Bisection, and falling back to the last good pins, on small fake runtimes.

mod fallback;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::fake_github::FakeGitHub;
use crate::pins::packing::tgz;
use crate::support::{Project, Ran, must, opted_in, repo};

const CALL: &str = "[./caller, '${backend.prefix}/lib/mode', '${backend.prefix}/calls']";

/// Releases 1, 2, ... of a runtime, one for each mode; `-` is one that cannot be unpacked.
/// `backend` is added to the backend's entry.
fn vendor(modes: &[&str], pinned: usize, backend: &str) -> Project {
    let project = Project::new(&format!(
        "version: 1
backends:
  acme: {{kind: custom, runtimes: [acme], {backend}}}
suites:
  s:
    kind: commands
    tests:
      launch: {CALL}
github: {{pause: 0s}}
"
    ));
    project.cc("releases.c", "libacme.so", &["-shared", "-fPIC"]);
    project.cc("releases.c", "caller", &["-DCALLER", "-L.", "-lacme"]);
    let library = fs::read(project.path("libacme.so")).unwrap();
    for (index, mode) in modes.iter().enumerate() {
        let version = (index + 1).to_string();
        let files = [
            ("lib/libacme.so", &library[..]),
            ("lib/mode", mode.as_bytes()),
            ("lib/version", version.as_bytes()),
        ];
        project.write(
            &format!("vendor/acme-{version}.tgz"),
            if *mode == "-" { b"junk".to_vec() } else { tgz(&files) },
        );
    }
    pin(&project, pinned);
    project
}

fn probed() -> String {
    format!("probe: {CALL}")
}

fn pin(project: &Project, version: usize) {
    let acme = json!({"version": version.to_string(), "url": "vendor/acme-{version}.tgz"});
    project.write("dependencies.json", format!("{:#}\n", json!({"linux": {"acme": acme}})));
}

fn bisect(project: &Project, args: &str) -> Ran {
    project.ci(&format!("bisect --backend acme --pin acme {args}").split_whitespace().collect::<Vec<_>>())
}

fn edges(ran: &Ran) -> Value {
    let verdict = ran.json();
    json!([verdict["last_good"], verdict["first_bad"], verdict["first_fixed"]])
}

fn quarantined(project: &Project) -> Vec<Value> {
    project.ci(&["quarantine", "list", "--json"]).exits(0).json().as_array().unwrap().clone()
}

#[test]
fn a_steady_crash_and_its_fix_are_found() {
    let project = vendor(&["good", "good", "crash", "crash", "crash", "good", "good"], 7, "");
    let before = project.read("dependencies.json");
    let ran = bisect(&project, "--versions 1,2,3,4,5,6,7 --test s/launch --json").exits(0);
    assert_eq!(edges(&ran), json!(["2", "3", "6"]));
    let verdict = ran.json();
    assert!(verdict["confidence"].as_f64().unwrap() >= 0.999);
    let backtrace =
        fs::read_dir(format!("{}/crashes", verdict["evidence"].as_str().unwrap())).unwrap().flatten();
    assert!(
        backtrace.flat_map(|it| fs::read_to_string(it.path())).any(|it| it.contains("acme_submit_queue"))
    );
    assert_eq!((project.read("dependencies.json"), quarantined(&project)), (before, Vec::new()));
}

#[test]
fn a_sporadic_crash_is_repeated_until_luck_is_ruled_out() {
    let project = vendor(&["good", "good", "8", "6"], 4, &probed());
    let ran = bisect(&project, "--versions 1,2,3,4 --json").exits(0);
    assert_eq!(edges(&ran), json!(["2", "3", null]));
    assert!(ran.json()["versions"][1]["tries"].as_u64().unwrap() > 60, "{}", ran.stdout);

    let hasty = bisect(&project, "--versions 2,4 --max-tries 6 --json").exits(0).json();
    assert!(hasty["confidence"].as_f64().unwrap() < 0.8, "{hasty}");
}

#[test]
fn versions_that_break_in_other_ways_are_skipped_and_named() {
    let project = vendor(&["good", "wrong", "-", "other", "crash", "crash"], 6, "");
    bisect(&project, "--versions 1,2,3,4,5,6 --test s/launch")
        .exits(0)
        .says("last good:   1\n")
        .says("first bad:   5 (or 2 or 3 or 4, which could not be judged)")
        .says("not an archive")
        .says("another way: SIGSEGV in acme_free_buffer")
        .says("confidence:  99.9%");
}

#[test]
fn a_wrong_result_is_followed_where_nothing_crashes() {
    let project = vendor(&["good", "wrong", "good"], 1, "");
    let ran = bisect(&project, "--versions 1,2,3 --test s/launch --max-tries 8 --json").exits(0);
    assert_eq!(edges(&ran), json!(["1", "2", "3"]));
}

#[test]
fn no_answer_is_made_up() {
    let project = vendor(&["good", "good", "crash", "crash"], 1, &probed());
    let ran = bisect(&project, "--versions 1,2 --max-tries 3 --json").exits(4);
    assert_eq!(edges(&ran), json!([null, null, null]));
    bisect(&project, "--versions 3,4").exits(4).says("add older versions");
    for (args, words) in [
        ("--versions 1", "at least two"),
        ("--versions 1,2 --pin acne", "did you mean `acme`"),
        ("--versions 1,2 --test s/lunch", "no test `s/lunch`"),
        ("--git v1..v2", "no commit `v1`"),
    ] {
        bisect(&project, args).exits(2).says(words);
    }
}

#[test]
fn pins_move_together() {
    let project = vendor(
        &["good", "good", "crash"],
        3,
        "probe: 'cmp ${backend.prefix}/lib/version ${backend.prefix}/lib/needs || exit 77'",
    );
    project.write("matrix.yaml", project.read("matrix.yaml").replace("[acme]", "[acme, compiler]"));
    let mut pins: Value = serde_json::from_str(&project.read("dependencies.json")).unwrap();
    pins["linux"]["compiler"] = json!({"version": "30", "url": "vendor/compiler-30.tgz"});
    project.write("dependencies.json", pins.to_string());
    for version in ["1", "2", "3"] {
        project.write(&format!("vendor/compiler-{version}0.tgz"), tgz(&[("lib/needs", version.as_bytes())]));
    }
    let together =
        bisect(&project, "--pin compiler --versions 1/10,2/20,3/30 --test s/launch --json").exits(0);
    assert_eq!(edges(&together), json!(["2/20", "3/30", null]));
    bisect(&project, "--versions 1,2,3 --test s/launch").exits(4).says("skipped");
}

#[test]
fn the_pin_files_history_is_bisected_without_touching_the_checkout() {
    let project = vendor(&["good", "good", "crash", "crash"], 1, &probed());
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        must(git.args(args).current_dir(&project.dir))
    };
    let commit = |subject: &str| {
        git(&["add", "--all"]);
        git(&["commit", "--quiet", "--message", subject]);
    };
    git(&["init", "--quiet"]);
    commit("Start");
    git(&["tag", "start"]);
    for version in 2..=4 {
        project.write("dependencies.json", "{ half a merge");
        commit("Break the pin file");
        pin(&project, version);
        // Only git still has the earlier archive.
        fs::remove_file(project.path(&format!("vendor/acme-{}.tgz", version - 1))).unwrap();
        commit(&format!("Bump to {version}"));
    }
    project.ci(&["pins", "lock"]).exits(0);
    commit("Lock");
    let head = git(&["rev-parse", "HEAD"]);

    let ran = bisect(&project, "--git start..HEAD --json").exits(0);
    assert_eq!(edges(&ran), json!(["2", "3", null]));
    let versions = ran.json()["versions"].as_array().unwrap().clone();
    let culprit = versions.iter().find(|it| it["version"] == "3").unwrap();
    assert_eq!(git(&["log", "-1", "--format=%s", culprit["commit"].as_str().unwrap()]), "Bump to 3\n");
    assert_eq!((git(&["status", "--porcelain"]), git(&["rev-parse", "HEAD"])), (String::new(), head));
    bisect(&project, "--git HEAD~1..HEAD").exits(2).says("no commit in");
}

#[test]
fn the_quarantines_crash_is_followed_and_the_result_goes_on_its_issue() {
    let github = FakeGitHub::start();
    let project = github.connect(vendor(&["good", "crash", "crash", "other"], 3, &probed()));
    project.run(&[]).exits(3);
    let before = quarantined(&project);

    assert_eq!(
        edges(&bisect(&project, "--versions 1,2,4 --read-only --json").exits(0)),
        json!(["1", "2", null])
    );
    assert_eq!(github.comments(1), [""; 0]);
    bisect(&project, "--versions 1,2,4").exits(0).says("/issues/1");
    let comments = github.comments(1);
    assert!(comments.len() == 1 && comments[0].contains("first bad:   2"), "{comments:?}");
    assert_eq!((quarantined(&project), github.open_issues().len()), (before, 1));
}

#[test]
fn the_example_finds_a_real_regression_in_intels_runtime() {
    if !opted_in() {
        return;
    }
    let matrix = repo("examples/bisect/matrix.yaml");
    let args = "bisect --backend ocl-cpu --pin oclcpu,cmplr_lib --test kernels/divide-by-zero --json \
        --versions 2022.1.0,2022.2.1,2023.0.0,2024.0.3,2025.0.5,2025.1.1,2025.2.2 --matrix";
    let args: Vec<&str> = args.split_whitespace().chain(matrix.to_str()).collect();
    let ran = Project::empty().with_runtime_cache().ci(&args).exits(0);
    assert_eq!(edges(&ran), json!(["2022.2.1", "2023.0.0", "2025.1.1"]));
}
