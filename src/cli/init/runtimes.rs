//! Finds the runtimes that a project pins, and those that its host has installed.

use std::path::Path;

use super::entry::{Entry, scalar};
use crate::backend::{HostBackend, PinnedBackend, support_for};
use crate::config::backend::BackendKind;
use crate::config::pins::{MAX_FILE_BYTES, Pins};
use crate::project::read_text;

pub const STARTER_PINS: &str = include_str!("../../../dependencies.json");

pub struct FoundPins {
    /// From the matrix's folder.
    pub file: String,
    /// Whether the starter's pins are to be written there.
    pub is_new: bool,
    /// Empty where the starter's backends fit these pins.
    pub own_backends: Vec<Entry>,
}

pub fn pins(folder: &Path) -> FoundPins {
    let starter = Pins::parse(STARTER_PINS, Path::new("")).unwrap_or_default();
    let numbered = (2..).map(|n| format!("ci-orch-pins-{n}.json"));
    let names = ["devops/dependencies.json", "dependencies.json", "ci-orch-pins.json"].map(str::to_owned);
    let fits = |file: String| {
        let path = folder.join(&file);
        if !path.exists() {
            return (!file.contains('/')).then_some(FoundPins {
                file,
                is_new: true,
                own_backends: Vec::new(),
            });
        }
        // Other tools use this file name too.
        let pins = Pins::parse(&read_text(&path, MAX_FILE_BYTES).ok()?, &path).ok()?;
        let is_starter = starter.names().iter().all(|name| pins.get(name).is_some());
        let own_backends = if is_starter { Vec::new() } else { pinned_backends(&pins) };
        (is_starter || !own_backends.is_empty()).then_some(FoundPins { file, is_new: false, own_backends })
    };
    names.into_iter().chain(numbered).find_map(fits).expect("some file name is free")
}

/// The backends that a project's own pins are enough for.
fn pinned_backends(pins: &Pins) -> Vec<Entry> {
    let mut entries = Vec::new();
    for &kind in BackendKind::ALL {
        for PinnedBackend { name, needs, pins: wanted, keys } in support_for(kind).pinned_backends(pins) {
            let present: Vec<_> = wanted.iter().copied().filter(|name| pins.get(name).is_some()).collect();
            if present.contains(&needs) {
                let present = present.join(", ");
                let keys =
                    [vec![format!("kind: {}", kind.name()), format!("runtimes: [{present}]")], keys].concat();
                entries.push(Entry { name: name.into(), what: format!("the pins {present}"), keys });
            }
        }
    }
    entries
}

/// A backend for each runtime that is registered on this host.
pub fn on_host() -> impl Iterator<Item = Entry> {
    BackendKind::ALL.iter().flat_map(|&kind| {
        support_for(kind).host_backends().into_iter().map(move |HostBackend { name, what, icd }| {
            let mut keys = vec![format!("kind: {}", kind.name())];
            keys.extend(
                icd.map(|icd| format!("icd: {}", scalar(&icd))).into_iter().chain(["optional: true".into()]),
            );
            Entry { name, what, keys }
        })
    })
}
