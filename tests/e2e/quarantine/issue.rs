//! What an issue says, and how many there are.

use super::*;

fn with_tests(count: usize) -> World {
    let tests: String = (0..count).map(|n| format!("      t{n}: [./test, '{n}']\n")).collect();
    World::new(&format!("{MATRIX}{tests}")).with_vendor()
}

/// The text that GitHub renders as Markdown.
fn outside_code(body: &str) -> String {
    let mut fence = 0;
    let prose = body.lines().filter(|line| {
        let (ticks, inside) = (line.len() - line.trim_start_matches('`').len(), fence > 0);
        if ticks >= fence.max(3) {
            fence = if inside { 0 } else { ticks };
        }
        !inside && fence == 0
    });
    prose.flat_map(|line| line.split('`').step_by(2)).collect()
}

#[test]
fn an_issue_answers_what_a_maintainer_would_ask() {
    let world = World::new(MATRIX).with_vendor();
    world.edit_matrix("kind: commands", "kind: commands\n    build: echo building");
    world.edit_matrix("kind: custom", "kind: custom\n    labels: [gpu]\n    assignees: [owner]");
    world.tests(&format!("echo '``` @everyone #12 <!-- </details>'; {CRASHES}"));
    world
        .on("first")
        .with("GITHUB_SERVER_URL", "https://github.example")
        .with("GITHUB_RUN_ID", "77")
        .run(&[])
        .exits(3);

    let (issue, body) = (&world.github.issues()[0], world.github.body(1));
    let wanted = [
        "Expected: 3 tests pass",
        "ci-orch replay --backend acme unit/",
        "echo building",
        "/test ",
        "| OS |",
        "| Device |",
        "| Vendor |",
        "| Compiler | `cc",
        "moody_submit",
        "<summary>All threads",
        "unit/a\n",
        "unit/c\n",
        "What changed",
        "(https://github.example/acme/widgets/actions/runs/77)",
        "@everyone",
        "quarantine recheck acme",
    ];
    for words in wanted {
        assert!(body.contains(words), "no `{words}` in:\n{body}");
    }
    let prose = outside_code(&body);
    assert!(!prose.contains('@') && !regex::Regex::new(r"#\d|<!--").unwrap().is_match(&prose), "{prose}");
    assert_eq!(
        (&issue["labels"][0]["name"], &issue["labels"][1]["name"], &issue["assignee"]["login"]),
        (&"ci-orch".into(), &"gpu".into(), &"owner".into())
    );
}

#[test]
fn scenario_23_forty_tests_at_one_crash_site_make_one_issue() {
    let world = with_tests(37);
    world.edit_matrix("github:", "quarantine: {threshold: 40}\ngithub:");
    let ran = world.tests(CRASHES).on("first").run(&[]).exits(3);
    assert_eq!(ran.tests().iter().filter(|test| test["outcome"] == "crash").count(), 40);
    assert_eq!((world.github.writes().len(), world.on("second").list().len()), (1, 1));
    assert!(world.github.body(1).contains("broke in 40 tests"));
}

#[test]
fn scenario_24_two_hundred_deep_threads_fit_with_the_key_and_the_faulting_one() {
    let world = World::new(MATRIX).with_vendor();
    let ran = world.probe("exec ./moody crowd").on("first").run(&[]).exits(3);
    assert!(ran.file_at(&ran.backend("acme")["crash"]["backtrace"]).len() > 65_536);
    let body = world.github.body(1);
    assert!(
        body.split("<details>").next().unwrap().contains("#0  moody_submit")
            && body.contains("more lines left out")
    );
    assert_eq!(world.on("second").list()[0]["issue"], 1);
}

#[test]
fn new_issues_are_capped_and_the_rest_wait() {
    let more: String =
        ["b", "c", "d"].map(|name| format!("  {name}: {{kind: custom, probe: [./probe]}}\n")).concat();
    let world = World::new(
        &MATRIX
            .replace("suites:", &format!("{more}suites:"))
            .replace("pause: 0s", "pause: 0s, max_new_issues: 2"),
    );
    world.probe(FAILS).on("first").run_all(&[]).exits(3).says("files 2 more issues");
    assert_eq!((world.github.issues().len(), world.on("first").list().len()), (2, 4));
    world.on("first").sync().exits(0);
    assert_eq!(world.on("second").list().len(), 4);
}

#[test]
fn a_crash_that_is_not_quarantined_files_nothing() {
    let world = World::new(MATRIX).with_vendor();
    world.tests(&format!("[ $1 != a ] || {CRASHES}")).on("first").run(&[]).exits(1);
    assert!(world.github.writes().is_empty());
}

#[test]
fn shards_and_their_merge_make_one_issue_and_count_each_crash_once() {
    let world = World::new(MATRIX);
    world.probe(FAILS);
    let first = world.on("one").run(&["--shard", "1/2"]).exits(3);
    let second = world.on("two").offline().run(&["--shard", "2/2"]).exits(3);
    let (before, folders) = (world.github.body(1), [&first, &second].map(|ran| ran.out.to_str().unwrap()));
    world
        .on("merger")
        .ci(&["merge", folders[0], folders[1], "--out", "../merged"])
        .exits(3)
        .says("/issues/1");
    assert_eq!((world.github.issues().len(), world.github.body(1)), (1, before));
}
