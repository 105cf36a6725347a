//! From a crash to its release, and back.

use super::*;

#[test]
fn crash_issue_skip_fix_recheck_close_relapse_reopen() {
    let world = World::new(MATRIX).with_vendor();
    let crashed = world.probe(CRASHES).on("first").run(&[]).exits(3).says("/issues/1");
    assert_eq!(crashed.backend("acme")["status"], "broken");
    assert_eq!(world.github.issues()[0]["title"], "[acme] SIGSEGV in moody_submit (libmoody.so)");

    let (second, writes) = (world.probe(CRASHES).on("second"), world.github.writes().len());
    assert_eq!(second.run(&[]).exits(0).backend("acme")["status"], "quarantined");
    assert_eq!((world.probes(), world.github.writes().len()), (0, writes));
    let listed = second.list();
    assert_eq!(
        (&listed[0]["issue"], &listed[0]["signature"]),
        (&1.into(), &crashed.backend("acme")["crash"]["signature"])
    );

    second
        .recheck()
        .exits(0)
        .says("Still quarantined: acme. The recheck failed in round 1")
        .says("/crashes/");
    assert_eq!(second.list()[0]["since"], listed[0]["since"]);
    assert!(world.github.body(1).contains("recheck of acme failed") && world.github.comments(1).is_empty());

    world.probe(WELL).on("third").recheck().exits(0).says("Released acme");
    assert!(world.probes() >= 3 && world.github.open_issues().is_empty());
    assert_eq!(world.on("first").run(&[]).exits(0).test("a")["outcome"], "pass");

    world.probe(CRASHES).on("fourth").run(&[]).exits(3);
    assert_eq!((world.github.issues().len(), world.github.open_issues().len()), (1, 1));
    let comments = world.github.comments(1);
    assert!(
        comments.len() == 2 && comments[0].contains("clean rounds") && comments[1].contains("moody_submit"),
        "{comments:?}"
    );
    world.on("fifth").ci(&["quarantine", "history"]).says("released acme").says("relapse");
}

#[test]
fn a_run_rechecks_what_is_due_and_a_failed_recheck_is_no_new_failure() {
    let world = World::new(&format!("{MATRIX}quarantine: {{recheck: 0s, release_after: 12}}")).broken();
    let still = world.on("first").run(&[]).exits(0).says("recheck of acme failed");
    assert_eq!(still.backend("acme")["status"], "quarantined");

    let mended = world.probe(WELL).on("first").run(&[]).exits(0).says("12 clean rounds");
    assert_eq!(mended.test("a")["outcome"], "pass");
    assert!(world.probes() > 12 && world.github.open_issues().is_empty());
}

#[test]
fn scenario_26_three_lucky_passes_do_not_release_a_sporadic_crash() {
    let world = World::new(MATRIX).with_vendor();
    let one_in_ten = |first| format!("[ $((n % 10)) != {first} ] || {CRASHES}");
    world.probe(&one_in_ten(1)).on("first").run(&[]).exits(3);
    // This runner has the rate from the issue alone.
    world.probe(&one_in_ten(0)).on("second").recheck().says("failed in round 10 of");
    assert_eq!(world.github.open_issues().len(), 1);

    world.probe(WELL).on("second").recheck().says("Released");
    assert!(0.9_f64.powf(world.probes() as f64) < 0.01, "{} rounds", world.probes());
}

#[test]
fn a_recheck_runs_the_tests_that_crashed_and_drops_those_that_are_gone() {
    let world = World::new(MATRIX).with_vendor();
    let runner = world.tests(CRASHES).on("first");
    runner.run(&[]).exits(3);
    world.tests(&format!("[ $1 != c ] || {CRASHES}"));
    runner.recheck().says("unit/c: SIGSEGV");
    world.edit_matrix("      c: [./test, c]\n", "");
    runner.recheck().says("Released acme");
}

#[test]
fn a_runner_without_the_device_decides_nothing() {
    let world = World::new(MATRIX).broken();
    let before = world.github.body(1);
    world.probe("exit 77").on("bare").recheck().exits(4).says("could not run");
    assert_eq!(world.github.body(1), before);
}

#[test]
fn one_sick_runner_neither_stops_the_others_nor_flaps_the_issue() {
    let world = World::new(&MATRIX.replace("kind: custom", "kind: custom\n    devices: ['0']"));
    world.edit_matrix("github:", "quarantine: {recheck: 0s}\ngithub:");
    world.probe(FAILS).on("sick").run(&[]).exits(3);
    for _ in 0..2 {
        assert_eq!(world.probe(WELL).on("well").run(&[]).exits(0).test("a")["outcome"], "pass");
        world.on("well").recheck().exits(0).says("Not rechecked");
        assert_eq!(world.probe(FAILS).on("sick").run(&[]).exits(0).backend("acme")["status"], "quarantined");
    }
    assert!(world.github.open_issues().len() == 1 && world.github.comments(1).is_empty());

    // The issue closes with its last entry.
    world.on("sick too").run(&[]).exits(3);
    world.probe(WELL).on("sick").run(&[]).exits(0);
    assert_eq!(
        (world.github.open_issues().len(), &world.on("well").list()[0]["host"]),
        (1, &"sick too".into())
    );
    world.on("sick too").run(&[]).exits(0);
    assert_eq!((world.github.issues().len(), world.github.open_issues().len()), (1, 0));
}

#[test]
fn another_pool_neither_obeys_nor_releases() {
    let world = World::new(MATRIX).broken();
    let other = world.probe(WELL).on("arm-1").with("CI_ORCH_POOL", "arm");
    assert_eq!(other.run(&[]).exits(0).test("a")["outcome"], "pass");
    other.recheck().says("Not rechecked");
    assert_eq!(world.github.open_issues().len(), 1);
}

#[test]
fn an_old_or_required_quarantine_makes_runs_exit_3() {
    let world = World::new(MATRIX).broken();
    world.on("first").run(&["--strict"]).exits(3);
    world.project.write("matrix.yaml", format!("{MATRIX}quarantine: {{max_age: 1ms}}"));
    world.on("first").run(&[]).exits(3).says("max_age");
    world.project.write("matrix.yaml", MATRIX.replace("kind: custom", "kind: custom\n    required: true"));
    assert_eq!(world.on("first").run(&[]).exits(3).backend("acme")["status"], "quarantined");
}

#[test]
fn eight_processes_on_one_state_folder_file_once_and_recheck_once() {
    let world = World::new(MATRIX);
    world.probe(FAILS);
    let codes = at_once(0..8, |_| world.on("shared").run(&[]).code.unwrap());
    assert!(codes.contains(&3) && codes.iter().all(|code| [0, 3].contains(code)), "{codes:?}");
    assert_eq!((world.github.issues().len(), world.on("shared").list().len()), (1, 1));

    world.probe(WELL);
    let released = at_once(0..8, |_| world.on("shared").recheck().exits(0).text().contains("Released"));
    assert_eq!(released.iter().filter(|released| **released).count(), 1);
    assert!(world.github.open_issues().is_empty() && world.github.comments(1).len() == 1);
}
