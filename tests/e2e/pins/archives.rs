//! Formats, merging, and archives that mean harm.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;
use tar::EntryType;

use super::packing::{deb, gzip, header, tar, tgz, zip, zstd};
use super::{cached, install, installed, prefix, project, set_pins};
use crate::support::{Project, must};

fn holding(archive: &[u8]) -> Project {
    let project = project(&json!({"acme": {"url": "vendor/acme"}}));
    project.write("vendor/acme", archive);
    project
}

#[test]
fn every_format_is_told_by_its_content() {
    let files = [("acme-1/lib/a b é", &b"here"[..])];
    let by_tool = |tool: &str| {
        let project = holding(&tar(&files));
        Command::new(tool).arg("-c").arg(project.path("vendor/acme")).output().unwrap().stdout
    };
    let wheel = zip(&[("a-1.data/data/lib/a b é", b"here"), ("a-1.dist-info/WHEEL", b"")]);
    let deb = deb(&[("./lib/a b é", b"here")]);
    for archive in [
        tar(&files),
        tgz(&files),
        zstd(&tar(&files)),
        by_tool("xz"),
        by_tool("bzip2"),
        zip(&files),
        wheel,
        deb,
    ] {
        assert_eq!(installed(&holding(&archive), "lib/a b é"), "here");
    }
}

#[test]
fn pins_and_files_merge_in_order() {
    let project = project(&json!({
        "a": {"url": "a.tgz", "exclude": ["lib/libOpenCL.so*", "doc/"]},
        "b": {"url": "b.tgz", "strip": 2},
    }));
    let a: [(&str, &[u8]); 7] = [
        ("lib/both", b"a"),
        ("lib/hard=lib/both", b""),
        ("lib/soft>/lib/both", b""),
        ("lib/libOpenCL.so.1", b""),
        ("doc/x", b""),
        ("bin/tool", b""),
        ("lib/cfg", b"a"),
    ];
    project.write("a.tgz", tgz(&a)).write("b.tgz", tgz(&[("opt/b/lib/both", b"b")]));
    let backend = "{kind: custom, runtimes: [a, b], files: {lib/cfg: 'at ${backend.prefix}'}}";
    project.write("matrix.yaml", format!("version: 1\nbackends:\n  acme: {backend}\n"));
    let prefix = prefix(&project);
    let read = |file: &str| fs::read_to_string(prefix.join(file)).unwrap();
    assert_eq!([read("lib/both"), read("lib/hard"), read("lib/soft")], ["b", "a", "b"]);
    assert_eq!(read("lib/cfg"), format!("at {}", prefix.display()));
    assert!(!prefix.join("lib/libOpenCL.so.1").exists() && !prefix.join("doc").exists());
    assert_eq!(fs::metadata(prefix.join("bin/tool")).unwrap().permissions().mode() & 0o7777, 0o755);
}

#[test]
fn nothing_escapes_the_prefix() {
    let outside = tempfile::tempdir().unwrap();
    let at = outside.path().display();
    let climb = format!("{}{at}/x", "../".repeat(12));
    for archive in [
        tgz(&[(&climb, b"x")]),
        zip(&[(&climb, b"x")]),
        tgz(&[(&format!("{at}/x"), b"x")]),
        tgz(&[(&format!("lib>{at}"), b""), ("lib/x", b"x")]),
        tgz(&[(&format!("lib/x>{climb}"), b"")]),
        tgz(&[(&format!("lib/x={at}/x"), b"")]),
    ] {
        let project = holding(&archive);
        install(&project).exits(4).says("the prefix");
        assert_eq!(cached(&project, "prefixes") + cached(&project, "partial"), 0);
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}

#[test]
fn bombs_are_refused_before_they_fill_the_disk_or_the_memory() {
    // Compressed streams may be joined, so this really holds 8 GiB.
    let bomb = |kind| {
        let head = zstd(header(kind, "lib/zeros", "", 8 << 30).as_bytes());
        [head, zstd(&vec![0; 8 << 20]).repeat(1024)].concat()
    };
    install(&holding(&bomb(EntryType::Regular))).exits(4).says("limit of 512 MiB").says("max_unpacked_mib");
    install(&holding(&bomb(EntryType::GNULongName))).exits(4).says("size limit");

    let project = project(&json!({"acme": {"url": "a.zip", "max_unpacked_mib": 1}}));
    let mut archive = zip(&[("lib/zeros", &vec![0; 2 << 20])]);
    install(project.write("a.zip", &archive)).exits(4).says("limit of 1 MiB");
    let stated = archive.windows(4).rposition(|it| it == b"PK\x01\x02").unwrap() + 24;
    archive[stated..stated + 4].copy_from_slice(&10_u32.to_le_bytes());
    install(project.write("a.zip", &archive)).exits(4).says("lib/zeros");
    assert_eq!(cached(&project, "prefixes") + cached(&project, "partial"), 0);
}

#[test]
fn damaged_archives_are_refused_without_a_panic() {
    let files = [("lib/a", &[7; 3000][..]), ("lib/b", b"b")];
    let mut random = fastrand::Rng::with_seed(7);
    for whole in [tar(&files), tgz(&files), zip(&files), deb(&files)] {
        install(&holding(&whole[..whole.len() / 2])).exits(4).says("cannot unpack");
        for _ in 0..10 {
            let mut mangled = whole.clone();
            mangled[random.usize(..whole.len().min(600))] = random.u8(..);
            let ran = install(&holding(&mangled));
            assert!([Some(0), Some(4)].contains(&ran.code), "{}", ran.text());
        }
    }
    install(&holding(b"")).exits(4).says("not an archive");
    install(&holding(&gzip(b""))).exits(4).says("no files");
}

#[test]
fn what_gnu_tar_writes_is_read() {
    let project = project(&json!({"acme": {"url": "a.tar"}}));
    let long = format!("lib/{}", "n".repeat(200));
    project.write(&format!("tree/{long}"), "long");
    fs::File::create(project.path("tree/lib/holes")).unwrap().set_len(3 << 20).unwrap();
    must(Command::new("tar").args(["--sparse", "-cf", "a.tar", "-C", "tree", "."]).current_dir(&project.dir));
    assert_eq!(installed(&project, &long), "long");
    assert_eq!(installed(&project, "lib/holes").len(), 3 << 20);
}

#[test]
fn the_packages_in_a_bundle_are_unpacked_but_a_runtimes_own_archives_are_not() {
    let inner = tgz(&[("debs/b.deb", &deb(&[("./usr/lib/b", b"b")]))]);
    let (a, symbols) = (deb(&[("./usr/lib/a", b"a")]), deb(&[("./usr/lib/debug", b"")]));
    let bundle = zip(&[("a.deb", &a), ("a-dbg.deb", &symbols), ("more.tgz", &inner), ("NOTES", b"n")]);
    let project = holding(&bundle);
    set_pins(&project, &json!({"acme": {"url": "vendor/acme", "exclude": "*-dbg.deb"}}));
    assert_eq!(["usr/lib/a", "usr/lib/b", "NOTES"].map(|file| installed(&project, file)), ["a", "b", "n"]);
    assert!(!prefix(&project).join("a.deb").exists() && !prefix(&project).join("usr/lib/debug").exists());
    set_pins(&project, &json!({"acme": {"url": "vendor/acme", "strip": 0}}));
    assert!(prefix(&project).join("a.deb").exists());
    assert_eq!(installed(&holding(&tgz(&[("lib/a", b""), ("data.zip", b"kept")])), "data.zip"), "kept");
}

#[test]
fn archives_within_archives_share_one_limit_and_go_only_so_deep() {
    let deep = (0..3).fold(tgz(&[("lib/a", b"")]), |inner, _| tgz(&[("a.tgz", &inner)]));
    install(&holding(&deep)).exits(4).says("limit of 3 archives");
    let part = tgz(&[("lib/a", &vec![0; 600_000])]);
    let project = holding(&zip(&[("1.tgz", &part), ("2.tgz", &part)]));
    set_pins(&project, &json!({"acme": {"url": "vendor/acme", "max_unpacked_mib": 1}}));
    install(&project).exits(4).says("in \"2.tgz\"").says("limit of 1 MiB");
    install(&holding(&zip(&[("a.deb", b"<html>")]))).exits(4).says("in \"a.deb\"").says("`exclude`");
}

#[test]
fn pinned_programs_come_first_on_the_tests_path() {
    let project = holding(&tgz(&[("usr/bin/false", b"#!/bin/sh\nexec cat /dev/null\n")]));
    project.write("matrix.yaml", project.read("matrix.yaml").replace("\"true\"", "[\"false\"]"));
    project.run(&[]).exits(0);
}
