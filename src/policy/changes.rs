//! What differs between a backend's run and its last healthy one.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::code::{CodeFingerprint, Files, HealthyRun, quick_hash};
use crate::model::fingerprint::FileIds;
use crate::model::fingerprint::{Change, ChangeKind, Fingerprint};
use crate::model::pin_identity::{are_same_pins, keys_before_locking};
use crate::model::text::{file_name, short_hash};

const PREFIXES: &str = "/prefixes/";

pub fn between(before: &Fingerprint, after: &Fingerprint) -> Vec<Change> {
    let mut changes = of_maps(ChangeKind::Pin, &before.pins, &after.pins);
    let mut compare = |kind, name: &str, before: Option<&String>, after: Option<&String>| {
        // A probe that crashed has no device or driver to tell of.
        if before != after && after.is_some() {
            changes.push(Change { kind, name: name.into(), before: before.cloned(), after: after.cloned() });
        }
    };
    let is_same =
        are_same_pins((&before.pins_key, &before.pin_identities), (&after.pins_key, &after.pin_identities));
    if before.pins == after.pins && !is_same {
        // Pins with no lock can bring other files under the same key.
        let shown = |it: &Fingerprint| match before.pins_key == after.pins_key {
            true => short_hash(it.pin_identities.iter().flat_map(|pin| &pin.content)),
            false => it.pins_key.clone(),
        };
        compare(ChangeKind::Pin, "sources", Some(&shown(before)), Some(&shown(after)));
    }
    compare(ChangeKind::Config, "configuration", Some(&before.config), Some(&after.config));
    compare(ChangeKind::Driver, "driver", before.driver.as_ref(), after.driver.as_ref());
    compare(ChangeKind::Device, "device", before.device.as_ref(), after.device.as_ref());
    compare(ChangeKind::Loader, "loader", before.loader.as_ref(), after.loader.as_ref());
    compare(ChangeKind::Os, "OS", Some(&before.os), Some(&after.os));
    compare(ChangeKind::Kernel, "kernel", Some(&before.kernel), Some(&after.kernel));
    compare(ChangeKind::Commit, "commit", before.commit.as_ref(), after.commit.as_ref());
    changes.extend(libraries(&before.libraries, &after.libraries));
    changes.extend(of_maps(ChangeKind::Variable, &before.variables, &after.variables));
    changes
}

fn of_maps(
    kind: ChangeKind,
    before: &BTreeMap<String, String>,
    after: &BTreeMap<String, String>,
) -> Vec<Change> {
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let change = |name: &String| Change {
        kind,
        name: name.clone(),
        before: before.get(name).cloned(),
        after: after.get(name).cloned(),
    };
    names.into_iter().map(change).filter(|change| change.before != change.after).collect()
}

/// `libfoo.so` for `/usr/lib/libfoo.so.1.2`, so that an upgrade is one change.
pub fn library_name(path: &str) -> &str {
    let name = file_name(path);
    name.find(".so.").map_or(name, |dot| &name[..dot + 3])
}

/// One that is no longer loaded is left out: a crash, or a narrower run, loads less.
fn libraries(before: &FileIds, after: &FileIds) -> Vec<Change> {
    let change = |(path, id): (&String, &String)| {
        let mut namesakes =
            before.iter().filter(|(old, _)| library_name(old) == library_name(path)).peekable();
        let earlier = namesakes.peek().copied();
        // Prefixes are named by their content, so a new one says nothing that the pins do not.
        let stays = earlier
            .is_some_and(|(old, _)| old == path || (old.contains(PREFIXES) && path.contains(PREFIXES)));
        let shown = |path: &str, id: &str| {
            let id = id.get(..12).unwrap_or(id);
            if stays || path.contains(PREFIXES) { id.to_owned() } else { format!("{path} ({id})") }
        };
        namesakes.all(|(_, old)| old != id).then(|| Change {
            kind: ChangeKind::Library,
            name: library_name(path).into(),
            before: earlier.map(|(path, id)| shown(path, id)),
            after: Some(shown(path, id)),
        })
    };
    after.iter().filter_map(change).collect()
}

/// `now`, and those of `earlier` that have no namesake among them.
pub fn libraries_over(mut now: FileIds, mut earlier: FileIds) -> FileIds {
    earlier.retain(|old, _| now.keys().all(|new| library_name(new) != library_name(old)));
    now.append(&mut earlier);
    now
}

/// Whether the pins or the configuration are others.
pub fn setup_changed(changes: &[Change]) -> bool {
    changes.iter().any(|change| matches!(change.kind, ChangeKind::Pin | ChangeKind::Config))
}

/// Whether the pins, the configuration, the driver or a library that the backend loads is another.
pub fn side_changed(changes: &[Change]) -> bool {
    changes.iter().any(|change| match change.kind {
        ChangeKind::Pin | ChangeKind::Config => true,
        ChangeKind::Library | ChangeKind::Driver | ChangeKind::Loader => change.before.is_some(),
        _ => false,
    })
}

/// `suites` and `own` are the hashes of the suites that ran and the files of their tests.
pub fn project_changed(
    healthy: &HealthyRun,
    commit: Option<&String>,
    suites: &BTreeMap<String, String>,
    own: &Files,
) -> bool {
    healthy.fingerprint.commit.as_ref() != commit
        || suites.iter().any(|(name, key)| healthy.suites.get(name) != Some(key))
        || own.differ_from(&healthy.own)
}

/// For [`CodeFingerprint::side`].
pub fn side_key(fingerprint: &Fingerprint) -> u32 {
    side_key_on(&fingerprint.pins_key, fingerprint)
}

fn side_key_on(pins_key: &str, fingerprint: &Fingerprint) -> u32 {
    quick_hash([pins_key, &fingerprint.config, fingerprint.driver.as_deref().unwrap_or_default()])
}

/// `side` as it would be today, if all that has happened since is that pins were locked.
pub fn side_after_locking(side: u32, now: &Fingerprint) -> u32 {
    let was_locked = keys_before_locking(&now.pin_identities).iter().any(|key| side_key_on(key, now) == side);
    if was_locked { side_key(now) } else { side }
}

/// Whether a test is the same as when it passed, and the backend is not. Without its files, nothing is known.
pub fn only_the_backend_changed(passed: &CodeFingerprint, now: &CodeFingerprint) -> bool {
    let same_test =
        !now.own.is_empty() && now.own.are_among(&passed.own) && !now.system.differ_from(&passed.system);
    same_test && backend_differs(passed, now)
}

pub fn backend_differs(passed: &CodeFingerprint, now: &CodeFingerprint) -> bool {
    now.side != passed.side || now.backend.differ_from(&passed.backend)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::code::LoadedFiles;

    fn files(pairs: &[(&str, &str)]) -> FileIds {
        pairs.iter().map(|(path, id)| ((*path).into(), (*id).into())).collect()
    }

    #[test]
    fn an_upgraded_library_is_one_change_and_a_moved_or_unloaded_one_is_none() {
        let with = |pairs| Fingerprint { libraries: files(pairs), ..Fingerprint::default() };
        let before =
            with(&[("/usr/lib/libOpenCL.so.1.0", "a"), ("/old/libemu.so", "b"), ("/old/libjit.so", "c")]);
        let changes = between(&before, &with(&[("/usr/lib/libOpenCL.so.1.2", "z"), ("/new/libemu.so", "b")]));
        let lines: Vec<_> = changes.iter().map(Change::to_string).collect();
        assert_eq!(
            lines,
            ["library libOpenCL.so: /usr/lib/libOpenCL.so.1.0 (a) -> /usr/lib/libOpenCL.so.1.2 (z)"]
        );
        assert!(side_changed(&changes));
        assert!(!side_changed(&between(&before, &with(&[("/old/libextra.so", "d")]))));
    }

    #[test]
    fn a_regression_needs_the_same_test_and_another_backend() {
        let (test, libc, driver) = (("/a/test", "1"), ("/lib/libc.so.6", "1"), ("/p/libemu.so", "1"));
        let passed =
            CodeFingerprint::of(&LoadedFiles { own: files(&[test, libc]), backend: files(&[driver]) }, 7);
        let judge = |own: &[_], backend: &[_], side| {
            only_the_backend_changed(
                &passed,
                &CodeFingerprint::of(&LoadedFiles { own: files(own), backend: files(backend) }, side),
            )
        };
        assert!(judge(&[test, libc], &[driver], 8));
        assert!(judge(&[("/b/test", "1"), ("/lib/libgcc_s.so.1", "1")], &[("/q/libemu.so", "2")], 7));
        assert!(!judge(&[test, libc], &[driver], 7));
        assert!(!judge(&[("/a/test", "2"), libc], &[driver], 8));
        assert!(!judge(&[("/a/other", "1"), libc], &[driver], 8));
        assert!(!judge(&[test, ("/lib/libc.so.6", "2")], &[driver], 8));
        assert!(!judge(&[], &[driver], 8));
    }
}
