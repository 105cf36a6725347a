//! Pins with `dependencies`, through the real solvers.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::repositories::{Repository, placeholder};
use super::{cached, install, installed, prefix, project, set_pins};
use crate::support::{Project, must, opted_in};

/// `acme` 1 and 2, which need `libacme`, which needs `_mutex`.
fn channel() -> Repository {
    let (channel, at) = (Repository::start(), placeholder());
    for version in ["1", "2"] {
        let program = format!("#!/bin/sh\ntest {version} = 1 && cat {at}/share/data\n");
        channel.conda("acme", version, &["libacme"], &[("bin/acme", program.as_bytes())]);
    }
    let library = format!("\0{at}/share\0end");
    channel.conda("libacme", "1", &["_mutex"], &[("lib/a.so", library.as_bytes()), ("share/data", b"old")]);
    channel.conda("_mutex", "1", &[], &[]);
    channel
}

fn acme(source: &str, version: &str) -> Value {
    json!({"acme": {source: "acme", "version": version, "dependencies": true}})
}

fn with_test(project: &Project, command: &str) {
    project
        .write("matrix.yaml", project.read("matrix.yaml").replace("\"true\"", &json!(command).to_string()));
}

fn locked_files(project: &Project) -> Vec<String> {
    let pins: Value = serde_json::from_str(&project.read("dependencies.json")).unwrap();
    pins["linux"]["acme"]["sha256"].as_object().unwrap().keys().cloned().collect()
}

/// Another host, with the same files and an empty cache.
fn copy_of(original: &Project) -> Project {
    let copy = Project::empty();
    for file in ["matrix.yaml", "dependencies.json"] {
        copy.write(file, original.read(file));
    }
    copy
}

#[test]
fn conda_gives_a_closure_that_works_in_its_prefix_and_then_needs_no_client() {
    let channel = channel();
    let project = channel.serve(project(&acme("conda", "1")));
    with_test(&project, "acme");
    project.run(&[]).exits(0);
    let (library, at) = (installed(&project, "lib/a.so"), prefix(&project));
    assert!(library.starts_with(&format!("\0{}/share\0\0", at.display())) && library.ends_with("\0end"));
    assert_eq!(library.len(), placeholder().len() + "\0/share\0end".len());
    assert!(!project.beside("host/home/.conda/environments.txt").exists());

    let asked = channel.asked_for("");
    let project = project.with_env("PATH", "/nonexistent");
    project.ci(&["pins", "lock"]).exits(0).says("added the sha256 of its 3 packages");
    assert_eq!((prefix(&project), channel.asked_for("")), (at.clone(), asked));
    project.ci(&["pins", "verify"]).exits(0).says("is intact");
    fs::write(at.join("share/data"), "bad").unwrap();
    project.ci(&["pins", "verify"]).exits(4).says("share/data has changed");
    assert_eq!(installed(&project, "share/data"), "old");
}

#[test]
fn conda_gives_what_is_locked_from_any_mirror_without_its_index() {
    let first = channel();
    let project = first.serve(project(&acme("conda", "1")));
    project.ci(&["pins", "lock"]).exits(0);
    let names = ["_mutex-1", "acme-1", "libacme-1"].map(|it| format!("forge/noarch/{it}-0.conda"));
    assert_eq!(locked_files(&project), names);

    let mirror = channel();
    mirror.conda("libacme", "2", &[], &[("share/data", b"new")]);
    assert_eq!(installed(&mirror.serve(copy_of(&project)), "share/data"), "old");
    assert_eq!((mirror.asked_for("repodata"), first.asked_for("libacme")), (0, 1));

    let by_setting = mirror.serve(copy_of(&project));
    let (unused, url) = (&first.server.url, &mirror.server.url);
    let settings =
        format!("channel_alias: {unused}\nchannels: [forge]\nmirrored_channels: {{forge: ['{url}/m']}}\n");
    fs::write(by_setting.beside("host/condarc"), settings).unwrap();
    install(&by_setting).exits(0);
    assert_eq!((mirror.asked_for("/m/noarch/libacme"), first.asked_for("libacme")), (1, 1));

    mirror.conda("libacme", "1", &[], &[("share/data", b"other")]);
    let other = mirror.serve(copy_of(&project));
    install(&other).exits(4).says("cannot install acme 1").says("libacme-1-0.conda has sha256");
    mirror.replace("libacme-1-0.conda", None);
    install(&other).exits(4).says("libacme-1-0.conda").says("pins lock --update acme");
    other.ci(&["pins", "lock", "--update"]).exits(0).says("replaced");
    assert_eq!(installed(&other, "share/data"), "new");
}

#[test]
fn conda_gives_other_versions_to_a_bump_and_a_bisection_and_pruning_keeps_what_they_share() {
    let channel = channel();
    let project = channel.serve(project(&acme("conda", "1")));
    with_test(&project, "acme");
    project.ci(&["pins", "lock"]).exits(0);
    install(&project).exits(0);
    project.write("dependencies.json", project.read("dependencies.json").replace("\"1\"", "\"2\""));
    project.run(&[]).exits(4).says("not that of acme 2").says("ci-orch pins lock acme");
    project.ci(&["pins", "lock"]).exits(0).says("replaced");
    assert!(locked_files(&project).contains(&"forge/noarch/acme-2-0.conda".into()));

    let bisect =
        ["bisect", "--backend", "acme", "--pin", "acme", "--versions", "1,2", "--test", "s/works", "--json"];
    let found = project.ci(&bisect).exits(0).json();
    assert_eq!([&found["last_good"], &found["first_bad"]], ["1", "2"]);
    assert_eq!(channel.asked_for("libacme"), 1);

    project.ci(&["pins", "prune"]).exits(0).says("acme-1-0.conda").says("prefix acme 1");
    assert_eq!(cached(&project, "archives"), 3);
    project.ci(&["pins", "verify"]).exits(0).says("is intact");
}

#[test]
fn conda_gives_its_reason_where_there_is_no_closure() {
    let channel = channel();
    channel.conda("acme", "3", &["absent >=7"], &[]);
    let project = channel.serve(project(&acme("conda", "3")));
    install(&project)
        .exits(4)
        .says("cannot install acme 3")
        .says("absent >=7")
        .says("micromamba search acme");
    set_pins(&project, &json!({"mutex": {"conda": "_mutex"}}));
    install(&project).exits(0);
}

#[test]
fn conda_gives_a_python_package_to_the_closures_python() {
    let channel = Repository::start();
    let python =
        format!("#!/bin/sh\nPYTHONPATH={}/lib/python3.9/site-packages exec python3 \"$@\"\n", placeholder());
    channel.conda(
        "py",
        "1",
        &[],
        &[("bin/python", python.as_bytes()), ("lib/python3.9/site-packages/README", b"")],
    );
    let files: [(&str, &[u8]); 2] = [
        ("site-packages/acme.py", b"import sys\ndef main(): print(sys.argv[1:])\n"),
        ("info/link.json", br#"{"noarch": {"type": "python", "entry_points": ["acme = acme:main"]}}"#),
    ];
    channel.conda("acme", "1", &["py"], &files);
    let project = channel.serve(project(&acme("conda", "1")));
    assert_eq!(must(Command::new(prefix(&project).join("bin/acme")).arg("a b")).trim(), "['a b']");
    project.ci(&["pins", "verify"]).exits(0);
}

/// `acme` needs a program that reads a third package's file by its absolute path.
fn debian() -> Repository {
    let (repository, build) = (Repository::start(), Project::empty());
    build.write(
        "a.c",
        "#include <stdio.h>\nint main(void) { return !fopen(\"/usr/share/acme-data/table\", \"r\"); }",
    );
    must(Command::new("cc").args(["a.c", "-o", "a"]).current_dir(&build.dir));
    let (program, script) = (fs::read(build.path("a")).unwrap(), b"#!/bin/sh\nexec /usr/lib/acme/bin/real\n");
    repository
        .deb("acme", "1:2.0", "Depends: acme-bin, libc6\nRecommends: extra\n", &[])
        .deb(
            "acme-bin",
            "1",
            "Depends: data\n",
            &[
                ("./usr/bin/acme", script),
                ("./usr/lib/acme/bin/real", &program),
                ("./usr/lib/link>/lib/libdata.so", b""),
            ],
        )
        .deb(
            "acme-data",
            "1",
            "Provides: data\n",
            &[("./usr/share/acme-data/table", b""), ("./usr/lib/libdata.so", b"1")],
        )
        .deb("libc6", "9", "", &[("./usr/lib/libc.so.6", b"not the host's")])
        .deb("extra", "1", "", &[("./usr/share/extra", b"")])
        .deb("broken", "1", "Depends: absent (>= 7)\n", &[]);
    repository
}

#[test]
fn apt_gives_an_ordinary_user_a_closure_that_works_and_leaves_the_host_alone() {
    let repository = debian();
    let project = repository.serve(project(&acme("deb", "1:2.0")));
    with_test(&project, "acme");
    let project = project.unprivileged();
    project.run(&[]).exits(0);
    assert_eq!(installed(&project, "usr/lib/link"), "1");
    project.ci(&["pins", "lock"]).exits(0);
    assert_eq!(locked_files(&project), ["acme-bin_1_all.deb", "acme-data_1_all.deb", "acme_1:2.0_all.deb"]);
    let state = walkdir::WalkDir::new(project.beside("host/var")).into_iter().flatten();
    assert_eq!(state.filter(|it| it.file_type().is_file()).count(), 0);

    // Another host that shares the cache has no alias yet.
    let mut aliases = fs::read_dir(prefix(&project).join(".aliases")).unwrap();
    let alias = std::path::Path::new("/var/tmp").join(aliases.next().unwrap().unwrap().file_name());
    fs::remove_file(&alias).unwrap();
    let asked = repository.asked_for("");
    project.run(&[]).exits(0);
    assert_eq!(repository.asked_for(""), asked);

    repository.deb("acme-data", "2", "Provides: data\n", &[("./usr/lib/libdata.so", b"2")]);
    let elsewhere = repository.serve(copy_of(&project));
    assert_eq!(installed(&elsewhere, "usr/lib/link"), "1");
    for project in [&project, &elsewhere] {
        project.write("matrix.yaml", "version: 1\nbackends: {none: {kind: custom}}\n");
        project.ci(&["pins", "prune"]).exits(0);
    }
    assert!(!alias.is_symlink());
}

#[test]
fn apt_gives_its_reason_where_there_is_no_closure() {
    let repository = debian();
    for (package, words) in
        [("broken", "absent (>= 7)"), ("data", "pin one of acme-data"), ("libc6", "glibc")]
    {
        let project = repository.serve(project(&json!({"rt": {"deb": package, "dependencies": true}})));
        install(&project).exits(4).says("cannot install rt").says(words);
    }
    repository.replace("acme-data-1.deb", Some(b"cut".into()));
    install(&repository.serve(project(&acme("deb", "1:2.0")))).exits(4).says("acme-data-1.deb");
}

/// Probes a real OpenCL driver, which builds and runs a kernel.
fn probe_real(pin: &Value, backend: &str) {
    let project = Project::new(&format!(
        "version: 1\nbackends: {{cl: {{kind: opencl, runtimes: [cl], {backend}}}}}\n\
         suites: {{s: {{kind: commands, tests: {{t: 'true'}}}}}}\n"
    ));
    project.write("dependencies.json", json!({"linux": {"cl": pin}}).to_string());
    let backend = project.with_runtime_cache().run(&[]).exits(0).backend("cl");
    assert!(backend["fingerprint"]["libraries"].to_string().contains("/prefixes/"), "{backend}");
}

#[test]
fn conda_gives_a_real_program_with_its_libraries() {
    let project = project(&json!({"zstd": {"conda": "conda-forge::zstd", "dependencies": true}}));
    with_test(&project, "sh -c 'command -v zstd | grep /prefixes/ && zstd --version'");
    let project = project.with_runtime_cache();
    project.run(&[]).exits(0);
    assert!(prefix(&project).join("lib/libz.so.1").exists());
}

#[test]
fn conda_gives_the_real_pocl() {
    if opted_in() {
        let pin = json!({"conda": "conda-forge::pocl-cpu", "version": "7.1", "dependencies": true});
        probe_real(&pin, "icd: '${backend.prefix}/etc/OpenCL/vendors/pocl.icd'");
    }
}

#[test]
fn apt_gives_the_real_rusticl() {
    if opted_in() {
        probe_real(
            &json!({"deb": "mesa-opencl-icd", "dependencies": true}),
            "icd: '${backend.prefix}/etc/OpenCL/vendors/rusticl.icd', env: {RUSTICL_ENABLE: llvmpipe, LP_CL: 1}",
        );
    }
}

#[test]
fn the_schema_takes_a_lock_and_refuses_dependencies_of_a_wheel() {
    let project = Project::empty();
    project.write("schema.json", project.ci(&["generate", "schema", "--pins"]).exits(0).stdout);
    let is_valid = |pin: Value| {
        let script = "import json, sys, jsonschema\n\
            print(jsonschema.Draft7Validator(json.load(open('schema.json'))).is_valid(json.loads(sys.argv[1])))";
        let pins = json!({"linux": {"a": pin}}).to_string();
        must(Command::new("python3").args(["-c", script, &pins]).current_dir(&project.dir)).trim() == "True"
    };
    assert!(is_valid(
        json!({"deb": "a", "dependencies": true, "sha256": {"a_1_all.deb": "ab".repeat(32)}, "note": 1})
    ));
    assert!(!is_valid(json!({"pypi": "a", "dependencies": true})));
    assert!(!is_valid(json!({"deb": "a", "sha256": {"a_1_all.deb": "ab"}})));
}
