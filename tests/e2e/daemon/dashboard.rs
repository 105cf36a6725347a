//! The dashboard in Chromium.

use serde_json::json;

use super::{Browser, Daemon, TOKEN, with_zoo};
use crate::support::wait_for;

const MATRIX: &str = r#"
version: 1
backends:
  calm: {kind: custom, env: {ANIMAL: pass}}
  wild: {kind: custom, env: {ANIMAL: segv-thread}, libraries: [libzoo.so]}
suites:
  unit:
    kind: commands
    tests:
      submit: exec ./zoo $ANIMAL
      "<script>document.title='ran'</script>": echo '<img src=x onerror=alert(1)>'; test $ANIMAL = pass
      waits: while test -e hold; do sleep 0.05; done
"#;

/// One browser and one daemon serve all of these, since starting them is most of the cost.
#[test]
fn a_person_uses_the_dashboard() {
    let project = with_zoo(MATRIX);
    let (mut daemon, browser) = (Daemon::start(&project), Browser::start());
    browser.open(&daemon.url("/"));
    browser.sees("No run yet");
    daemon.run();
    let run = daemon.run()["run"].as_str().unwrap().to_owned();

    walks_by_keyboard_from_the_grid_to_a_backtrace(&daemon, &browser, &run);
    let crash = browser.value("location.pathname");
    sees_a_test_named_script_as_text(&daemon, &browser, &run);
    assert_eq!(browser.complaints(), "");

    project.write("hold", "");
    starts_follows_and_cancels_a_run(&daemon, &browser);
    browser.complaints();

    browser.become_a_phone();
    daemon.post("quarantine", json!({"backend": "calm", "reason": "x".repeat(200)})).is(201);
    let pages = [
        "/",
        "/runs",
        &format!("/runs/{run}"),
        "/crashes",
        crash.as_str().unwrap(),
        "/tests",
        "/test?id=unit/submit",
        "/live",
        "/quarantine",
    ];
    for page in pages {
        browser.open(&daemon.url(page));
        assert_eq!(
            browser.value("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{page} is too wide"
        );
        let foreign =
            "performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin))";
        assert_eq!(browser.value(foreign), json!([]), "{page}");
    }
    assert_eq!(browser.complaints(), "");

    browser.click("//button[.='Release']");
    browser.click("//button[.='Confirm']");
    browser.sees("Nothing is quarantined");

    browser.open(&daemon.url("/live"));
    daemon.stop(nix::sys::signal::Signal::SIGTERM);
    browser.sees("The daemon does not answer");
}

fn walks_by_keyboard_from_the_grid_to_a_backtrace(daemon: &Daemon, browser: &Browser, run: &str) {
    browser.open(&daemon.url("/"));
    browser.sees("1 of 2 backends needs attention");
    let in_grid = (0..20).any(|_| {
        browser.press(Browser::TAB);
        browser.value("document.activeElement.matches('.grid a')") == true
    });
    assert!(in_grid);
    browser.press(Browser::DOWN);
    let label = browser.value("document.activeElement.ariaLabel");
    assert!(
        label.as_str().is_some_and(|label| label.starts_with("wild") && label.contains("crashed")),
        "{label}"
    );
    browser.press(Browser::ENTER);
    browser.sees("SIGSEGV in");
    assert_eq!(browser.value("location.pathname"), format!("/runs/{run}"));

    browser.click("//dd/a[starts-with(@href, '/crashes/')]");
    browser.sees("2 times in 2 runs");
    let marked = browser
        .value("[...document.querySelectorAll('.stack .backend')].map(frame => frame.innerText).join()");
    assert!(
        marked.as_str().is_some_and(|text| text.contains("driver_submit") && !text.contains("driver_worker")),
        "{marked}"
    );
    browser.click("//summary[contains(., 'Backtrace of all threads')]");
    browser.sees("idle_worker");
}

fn sees_a_test_named_script_as_text(daemon: &Daemon, browser: &Browser, run: &str) {
    let stays_text = || {
        browser.sees("unit/<script>document.title='ran'</script>");
        assert_ne!(browser.value("document.title"), "ran");
        assert_eq!(browser.value("document.querySelectorAll('main script, main img').length"), 0);
    };
    browser.open(&daemon.url(&format!("/runs/{run}")));
    browser.sees("<img src=x onerror=alert(1)>");
    browser.sees("6 of 6 shown");
    stays_text();
    browser.press("/<script> wild");
    browser.sees("1 of 1 shown");
    browser.click("//table[@class='results']//a[@class='name']");
    browser.sees("One test on every backend");
    stays_text();
    browser.open(&daemon.url("/tests?q=%3Cscript%3E"));
    stays_text();
}

fn starts_follows_and_cancels_a_run(daemon: &Daemon, browser: &Browser) {
    browser.click("//button[.='Run now']");
    browser.press(format!("x{}", Browser::ENTER));
    browser.sees("That is not the token.");
    browser.value("document.querySelector('dialog input').value = ''");
    browser.press(format!("{TOKEN}{}", Browser::ENTER));
    browser.sees("Running now");
    browser.sees("unit/waits");
    browser.click("//main//button[.='Cancel']");
    browser.click("//button[.='Confirm']");
    wait_for("the run to be cancelled", || daemon.list("jobs")[0]["state"] == "cancelled");
    browser.sees("Idle");
}
