//! Finds the runtimes that a project pins, and those that its host has installed.

use std::fs;
use std::path::{Path, PathBuf};

use super::entry::{Entry, scalar};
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
        let own_backends = if is_starter { Vec::new() } else { intel_backends(&pins) };
        (is_starter || !own_backends.is_empty()).then_some(FoundPins { file, is_new: false, own_backends })
    };
    names.into_iter().chain(numbered).find_map(fits).expect("some file name is free")
}

/// The backends of pins that are named as in intel/llvm.
fn intel_backends(pins: &Pins) -> Vec<Entry> {
    let backend = |name: &str, needed: &str, wanted: &[&str], keys: &[String]| {
        let present: Vec<_> = wanted.iter().copied().filter(|name| pins.get(name).is_some()).collect();
        let runtimes = format!("runtimes: [{}]", present.join(", "));
        let keys = [&keys[..1], &[runtimes], &keys[1..]].concat();
        pins.get(needed).map(|_| Entry {
            name: name.into(),
            what: format!("the pins {}", present.join(", ")),
            keys,
        })
    };
    let opencl = |pin: &str, library: &str, more: &str| {
        // Intel's wheels keep their libraries in lib, and its release archives in x64.
        let is_package = pins.get(pin).is_some_and(|pin| pin.pypi.is_some() || pin.conda.is_some());
        let icd = format!("icd: ${{backend.prefix}}/{}/{library}", if is_package { "lib" } else { "x64" });
        ["kind: opencl".to_owned(), icd]
            .into_iter()
            .chain(more.lines().map(str::to_owned))
            .collect::<Vec<_>>()
    };
    let emulator =
        opencl("fpgaemu", "libintelocl_emu.so", "expect: {device: FPGA Emulation}\nfeatures: [fpga]");
    let gpu = ["kind: level-zero", "optional: true"].map(str::to_owned);
    [
        backend(
            "ocl-cpu",
            "oclcpu",
            &["oclcpu", "cmplr_lib", "tbb"],
            &opencl("oclcpu", "libintelocl.so", ""),
        ),
        backend("fpgaemu", "fpgaemu", &["oclcpu", "fpgaemu", "cmplr_lib", "tbb"], &emulator),
        backend("level-zero", "compute_runtime", &["compute_runtime", "igc", "cm", "level_zero"], &gpu),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A backend for each OpenCL runtime that is registered on this host.
pub fn on_host() -> Vec<Entry> {
    let folder =
        std::env::var_os("OCL_ICD_VENDORS").map_or_else(|| "/etc/OpenCL/vendors".into(), PathBuf::from);
    let mut files: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    files.sort();
    let backend = |file: PathBuf| {
        let name = file.file_name()?.to_str()?.strip_suffix(".icd")?;
        let library = fs::read_to_string(&file).ok()?.lines().next()?.trim().to_owned();
        let keys =
            vec!["kind: opencl".into(), format!("icd: {}", scalar(file.to_str()?)), "optional: true".into()];
        Some(Entry { name: name.into(), what: format!("OpenCL, {library}"), keys })
    };
    files.into_iter().filter_map(backend).collect()
}
