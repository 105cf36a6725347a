//! Error strings and kernel-log lines that hint at an unhealthy backend. They only ever cause a probe.

mod kernel_log;

use std::path::Path;
use std::sync::{Mutex, OnceLock};

use regex::Regex;

use self::kernel_log::KernelLog;
use super::kinds::{self, support_for};
use super::support::{KernelLogScope, SignalPatterns};
use crate::config::backend::{Backend, HealthSignal, Suspect};
use crate::model::lock::lock;

/// The most signals taken from one text, and characters from one line.
const MOST_SIGNALS: usize = 8;
const LONGEST_LINE: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignalMatch {
    pub line: String,
    /// False where the line points at the test.
    pub probe: bool,
}

/// The matrix's patterns, then built-in ones. The first that matches a line decides.
struct SignalTable {
    own: Vec<HealthSignal>,
    built_in: Vec<(Suspect, &'static str)>,
    /// Most runs never need these.
    compiled: OnceLock<Vec<(Suspect, Regex)>>,
}

impl SignalTable {
    fn new(own: &[HealthSignal], built_in: Vec<(Suspect, &'static str)>) -> Self {
        Self { own: own.to_vec(), built_in, compiled: OnceLock::new() }
    }

    fn search(&self, text: &str) -> Vec<SignalMatch> {
        let mut signals: Vec<SignalMatch> = Vec::new();
        for line in text.lines() {
            let Some((suspect, at)) = self.classify(line) else { continue };
            let start = line.floor_char_boundary(at.saturating_sub(LONGEST_LINE / 2));
            let label = if suspect == Suspect::Test { "(a test's own fault) " } else { "" };
            let text = line[start..].trim().chars().filter(|c| !c.is_control()).take(LONGEST_LINE);
            let signal =
                SignalMatch { line: label.chars().chain(text).collect(), probe: suspect != Suspect::Test };
            // A flood of the test's own errors must not crowd out the backend's.
            let alike = signals.iter().filter(|other| other.probe == signal.probe).count();
            if alike < MOST_SIGNALS && !signals.contains(&signal) {
                signals.push(signal);
            }
        }
        signals
    }

    fn classify(&self, line: &str) -> Option<(Suspect, usize)> {
        let compile = |&(suspect, pattern)| Some((suspect, Regex::new(pattern).ok()?));
        let built_in = self.compiled.get_or_init(|| self.built_in.iter().filter_map(compile).collect());
        let own = self.own.iter().map(|signal| (signal.suspect, &signal.pattern.0));
        let mut patterns = own.chain(built_in.iter().map(|(suspect, pattern)| (*suspect, pattern)));
        patterns.find_map(|(suspect, pattern)| Some((suspect, pattern.find(line)?.start())))
    }
}

/// The test's come last, so that a line which matches both sorts has the device probed.
fn output_patterns() -> Vec<(Suspect, &'static str)> {
    let tables: Vec<_> = kinds::all().map(|kind| &kind.facts().output).collect();
    in_order([Suspect::Backend, Suspect::Either, Suspect::Test], &tables)
}

fn open_kernel_log(backend: &Backend) -> Option<Mutex<KernelLog>> {
    let file = backend.health.kernel_log_file.as_deref().unwrap_or(kernel_log::DEVICE);
    KernelLog::open(Path::new(file)).ok().map(Mutex::new)
}

fn kernel_log_patterns(backend: &Backend) -> Vec<(Suspect, &'static str)> {
    patterns_within(support_for(backend.kind).kernel_log_scope(backend), backend)
}

/// The test's come first, since they are the exceptions to a driver's catch-all.
fn patterns_within(scope: KernelLogScope, backend: &Backend) -> Vec<(Suspect, &'static str)> {
    let own = support_for(backend.kind);
    let tables = match scope {
        KernelLogScope::NoVendor => Vec::new(),
        KernelLogScope::OwnVendor => vec![&own.facts().kernel_log],
        KernelLogScope::AllVendors => kinds::all().map(|kind| &kind.facts().kernel_log).collect(),
    };
    in_order([Suspect::Test, Suspect::Backend, Suspect::Either], &tables)
}

fn in_order(order: [Suspect; 3], tables: &[&SignalPatterns]) -> Vec<(Suspect, &'static str)> {
    let patterns = |suspect| {
        tables
            .iter()
            .flat_map(move |table| match suspect {
                Suspect::Backend => table.backend,
                Suspect::Either => table.either,
                Suspect::Test => table.test,
            })
            .map(move |pattern| (suspect, *pattern))
    };
    order.into_iter().flat_map(patterns).collect()
}

/// Watches one backend, from now on.
pub struct SignalScanner {
    output: SignalTable,
    kernel: SignalTable,
    log: Option<Mutex<KernelLog>>,
}

impl SignalScanner {
    pub fn new(backend: &Backend) -> Self {
        let (drivers, health) = (kernel_log_patterns(backend), &backend.health);
        let listens = !drivers.is_empty() || !health.kernel_log.is_empty();

        Self {
            output: SignalTable::new(&health.output, output_patterns()),
            kernel: SignalTable::new(&health.kernel_log, drivers),
            log: listens.then(|| open_kernel_log(backend)).flatten(),
        }
    }

    /// For a backend that only its probe has shown to be a GPU.
    pub fn watch_gpu(&mut self, backend: &Backend) {
        if self.kernel.built_in.is_empty() {
            self.kernel = SignalTable::new(
                &backend.health.kernel_log,
                patterns_within(KernelLogScope::AllVendors, backend),
            );
            self.log = self.log.take().or_else(|| open_kernel_log(backend));
        }
    }

    pub fn in_output(&self, output: &[u8]) -> Vec<SignalMatch> {
        self.output.search(&String::from_utf8_lossy(output))
    }

    /// What the kernel has logged since the last call; nothing where this user may not read its log.
    pub fn in_kernel_log(&self) -> Vec<SignalMatch> {
        let new_lines = self.log.as_ref().map(|log| lock(log).new_lines());
        self.kernel.search(&new_lines.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::config::values::Pattern;

    fn probes(table: &SignalTable, line: &str) -> Option<bool> {
        table.search(line).first().map(|signal| signal.probe)
    }

    fn kernel_log_of(keys: &str) -> Vec<(Suspect, &'static str)> {
        kernel_log_patterns(&serde_json::from_str(&format!("{{{keys}}}")).unwrap())
    }

    #[test]
    fn a_backend_reads_the_kernels_log_only_for_gpus_that_it_may_use() {
        for (keys, expected) in [
            (r#""kind": "cuda""#, [true, false, false]),
            (r#""kind": "level-zero""#, [false, true, false]),
            (r#""kind": "hip""#, [false, false, true]),
            (r#""kind": "opencl", "icd": "libintelocl.so""#, [false; 3]),
            (r#""kind": "opencl", "icd": "libigdrcl.so""#, [true; 3]),
            (r#""kind": "opencl", "devices": ["0"]"#, [true; 3]),
            (r#""kind": "custom""#, [true; 3]),
        ] {
            let table = SignalTable::new(&[], kernel_log_of(keys));
            let lines = ["GPU has fallen off the bus", "Failed to reset chip", "GPU reset begin"];
            assert_eq!(lines.map(|line| probes(&table, line).is_some()), expected, "{keys}");
        }
    }

    #[test]
    fn every_pattern_compiles() {
        for (_, pattern) in [output_patterns(), kernel_log_of(r#""kind": "custom""#)].concat() {
            Regex::new(pattern).unwrap();
        }
    }

    #[test]
    fn errors_are_told_from_the_tests_own_and_from_healthy_chatter() {
        let table = SignalTable::new(&[], output_patterns());
        for (line, expected) in [
            ("RuntimeError: No CUDA GPUs are available", Some(true)),
            ("level_zero backend failed with error: 20 (UR_RESULT_ERROR_DEVICE_LOST)", Some(true)),
            ("zeCommandQueueSynchronize: 1879048193", Some(true)),
            ("HW Exception by GPU node-2 (Agent handle: 0x1) reason :GPU Hang", Some(true)),
            ("No device of requested type 'info::device_type::gpu' available.", Some(true)),
            ("CUDA error 700: an illegal memory access was encountered", Some(false)),
            ("CUDA error: driver shutting down", Some(false)),
            ("Memory access fault by GPU node-2: misaligned address", Some(true)),
            ("accelerator_selector()  : No device of requested type available", None),
            ("Number of platforms    10", None),
            ("expected 3, got 4", None),
        ] {
            assert_eq!(probes(&table, line), expected, "{line}");
        }
    }

    #[test]
    fn an_xid_that_a_test_causes_is_not_the_gpus_fault() {
        let table = SignalTable::new(&[], kernel_log_of(r#""kind": "custom""#));
        for (xid, probe) in [(13, false), (31, false), (43, false), (79, true), (48, true), (131, true)] {
            let line = format!("NVRM: Xid (PCI:0000:3b:00): {xid}, pid=31, name=test, details");
            assert_eq!(probes(&table, &line), Some(probe), "{line}");
        }
        assert_eq!(probes(&table, "NVRM: loading NVIDIA UNIX x86_64 Kernel Module"), None);
    }

    #[test]
    fn the_matrix_comes_first_and_floods_are_cut() {
        let own = [HealthSignal { pattern: Pattern::parse("expected:").unwrap(), suspect: Suspect::Test }];
        let table = SignalTable::new(&own, output_patterns());
        assert_eq!(probes(&table, "expected: ZE_RESULT_ERROR_DEVICE_LOST"), Some(false));
        let flood: String = (0..99).map(|n| format!("{n} misaligned address\n")).collect();
        let signals = table.search(&format!("{flood}{} CUDA_ERROR_NO_DEVICE", "é".repeat(999)));
        assert_eq!(signals.len(), MOST_SIGNALS + 1);
        assert!(signals[MOST_SIGNALS].line.ends_with("CUDA_ERROR_NO_DEVICE"));
    }
}
