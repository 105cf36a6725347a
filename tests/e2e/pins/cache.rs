//! Damage, runs at once, and `pins lock`, `verify` and `prune`.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use super::packing::{bulky, sha256, tgz};
use super::server::{Server, reply};
use super::{cached, install, installed, prefix, project, set_pins};
use crate::support::{Project, Ran, must, wait_for};

fn at_version(project: &Project, version: &str) {
    set_pins(project, &json!({"acme": {"version": version, "url": "acme-{version}.tgz"}}));
    project.write(&format!("acme-{version}.tgz"), bulky(version));
}

#[test]
fn damage_is_noticed_and_repaired_from_the_cached_archive() {
    let project = Project::empty();
    at_version(&project, "1");
    let prefix = prefix(&project);
    fs::remove_file(project.path("acme-1.tgz")).unwrap();
    let keeping_its_time = |file: &Path| {
        let time = fs::metadata(file).unwrap().modified().unwrap();
        fs::write(file, "9").unwrap();
        fs::File::open(file).unwrap().set_modified(time).unwrap();
    };
    let harms = [
        (&(|file: &Path| fs::remove_file(file).unwrap()) as &dyn Fn(&Path), "lib/version is missing"),
        (&keeping_its_time, "lib/version has changed"),
        (&|_: &Path| fs::remove_dir_all(&prefix).unwrap(), "lib is missing"),
    ];
    for (harm, words) in harms {
        harm(&prefix.join("lib/version"));
        install(&project).exits(0).says(words).says("repairing");
        assert_eq!(fs::read_to_string(prefix.join("lib/version")).unwrap(), "1");
    }
    // As when a CI cache is restored.
    must(Command::new("touch").arg(prefix.join("lib/version")));
    assert_eq!(install(&project).exits(0).stderr, "");
}

#[test]
fn a_damaged_prefix_is_never_blamed_on_the_vendor() {
    let project = project(&json!({"acme": {"url": "a.tgz"}}));
    project.write("a.tgz", tgz(&[("bin/probe", b"#!/bin/sh\nexit 0\n")]));
    let matrix = project.read("matrix.yaml");
    let probed = |probe: &str| matrix.replace("\"custom\"", &format!("\"custom\", \"probe\": \"{probe}\""));
    project.write("matrix.yaml", probed("${backend.prefix}/bin/probe"));
    fs::write(prefix(&project).join("bin/probe"), "#!/bin/sh\nkill -SEGV $$\n").unwrap();
    project.run(&[]).exits(0).says("repairing");

    // Damage that comes after the run's own check.
    project.write("matrix.yaml", probed("echo >> ${backend.prefix}/bin/probe; exit 1"));
    project.run(&[]).exits(4).says("bin/probe has changed");
    assert_eq!(project.ci(&["quarantine", "list", "--json"]).json(), json!([]));
}

#[test]
fn verify_finds_what_a_quick_check_lets_pass() {
    let project = Project::empty();
    at_version(&project, "1");
    let verify = || project.ci(&["pins", "verify"]);
    verify().exits(0).says("not installed");
    let extra = prefix(&project).join("lib/extra.so");
    verify().exits(0).says("intact");
    fs::write(&extra, "").unwrap();
    verify().exits(4).says("lib/extra.so was added");
    install(&project).exits(0).says("repairing");
    assert!(!extra.exists());

    fs::write(project.beside("cache/runtimes-v1/archives").join(sha256(&bulky("1"))), "rot").unwrap();
    verify().exits(4).says("the cached acme-1.tgz");
    verify().exits(0);
    project.write("acme-1.tgz", bulky("2"));
    verify().exits(4).says("checksum mismatch");
    install(&project).exits(4).says("checksum mismatch");
}

#[test]
fn runs_at_once_download_and_unpack_once() {
    let server = Server::start(|_| reply(200, "", &bulky("1")));
    let project =
        project(&json!({"acme": {"url": format!("{}/a.tgz", server.url), "sha256": sha256(&bulky("1"))}}));
    let start = |_| {
        project.command(&["pins", "install"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let children: Vec<_> = (0..6).map(start).collect();
    let ended =
        children.into_iter().map(|child| Ran::new(child.wait_with_output().unwrap(), "".into()).exits(0));
    assert_eq!(ended.filter(|ran| ran.stderr.contains("unpacking")).count(), 1);
    assert_eq!(server.requests().len(), 1);
    project.ci(&["pins", "verify"]).exits(0).says("intact");
}

#[test]
fn lock_adds_one_line_and_follows_a_bump() {
    let project = Project::empty();
    at_version(&project, "1");
    let before = "\u{feff}{\r\n  \"linux\": {\r\n    \"acme\": {\r\n      \"version\": \"1\",\r\n      \
        \"url\": \"acme-{version}.tgz\"\r\n    },\r\n    \"unused\": {\"url\": \"absent\"}\r\n  }, \"x\": 1.50\r\n}";
    project.write("dependencies.json", before);
    project.ci(&["pins", "lock"]).exits(0).says("acme: added");
    let (first, second) = (sha256(&bulky("1")), sha256(&bulky("2")));
    let locked =
        before.replace("\"url\": \"acme", &format!("\"sha256\": \"{first}\",\r\n      \"url\": \"acme"));
    assert_eq!(project.read("dependencies.json"), locked);
    project.ci(&["pins", "lock"]).exits(0).says("locked already");

    let bumped = locked.replace("\"1\"", "\"2\"");
    project.write("acme-2.tgz", bulky("2")).write("dependencies.json", &bumped);
    install(&project).exits(4).says("checksum mismatch");
    project.ci(&["pins", "lock"]).exits(0).says("acme: replaced");
    assert_eq!(project.read("dependencies.json"), bumped.replace(&first, &second));
    project.ci(&["pins", "lock", "acne"]).exits(2).says("did you mean `acme`");
}

#[test]
fn prune_spares_what_is_pinned_recent_or_in_use() {
    let project = Project::empty();
    at_version(&project, "1");
    let old = prefix(&project);
    at_version(&project, "2");
    let matrix = project.read("matrix.yaml");
    project.write(
        "matrix.yaml",
        matrix.replace("true", "touch started; while [ -e started ]; do sleep 0.05; done"),
    );
    let busy = prefix(&project);
    let mut run = project.command(&["run"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_for("the test", || project.path("started").exists());
    at_version(&project, "3");
    let pinned = prefix(&project);

    project.ci(&["pins", "prune", "--older-than", "1d"]).exits(0).says("freed 0 B");
    project.ci(&["pins", "prune", "--dry-run"]).exits(0).says("prefix acme 1").says("archive acme-1.tgz");
    assert!(old.exists());
    project.ci(&["pins", "prune"]).exits(0);
    assert_eq!([old.exists(), busy.exists(), pinned.exists()], [false, true, true]);
    fs::remove_file(project.path("started")).unwrap();
    assert!(run.wait().unwrap().success());
    project.ci(&["pins", "prune"]).exits(0).says("prefix acme 2");
    assert_eq!(cached(&project, "archives"), 1);
    assert_eq!(installed(&project, "lib/version"), "3");
}

#[test]
fn a_cache_that_cannot_be_written_serves_what_it_has() {
    let project = Project::empty();
    at_version(&project, "1");
    let project = project.unprivileged();
    let chmod = |mode| must(Command::new("chmod").args(["-R", mode]).arg(project.beside("cache")));
    install(&project).exits(0);
    chmod("a-w");
    assert_eq!(installed(&project, "lib/version"), "1");
    at_version(&project, "2");
    install(&project).exits(4).says("CI_ORCH_CACHE_DIR");
    chmod("u+w");
}
