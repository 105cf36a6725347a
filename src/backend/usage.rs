//! Tells whether a test used its backend, from the libraries and devices that it had and that the probe had.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::environment::Environment;
use crate::model::lock::lock;

/// How the device files of GPUs begin.
const GPU_FILES: [&str; 3] = ["/dev/nvidia", "/dev/dri/", "/dev/kfd"];

#[derive(Debug, Default)]
pub struct UsageWatch {
    /// Without it, a suite is watched only until one of its processes has used the backend.
    pub watches_every_process: bool,
    probe: Mutex<ProbeUsage>,
    using_suites: Mutex<HashSet<String>>,
}

/// What a backend's probe used.
#[derive(Clone, Debug, Default)]
pub struct ProbeUsage {
    drivers: BTreeSet<PathBuf>,
    has_gpu: bool,
}

fn has_gpu(touched: &[PathBuf]) -> bool {
    touched.iter().any(|file| GPU_FILES.iter().any(|start| file.to_string_lossy().starts_with(start)))
}

impl UsageWatch {
    pub fn of_probe(&self) -> ProbeUsage {
        lock(&self.probe).clone()
    }

    /// For a backend that was probed by another part of this process.
    pub fn take_probe_of(&self, usage: &ProbeUsage) {
        lock(&self.probe).clone_from(usage);
    }

    /// Whether there is something to learn from a process of `suite`, or with none from a probe.
    pub fn is_open(&self, environment: &Environment, suite: Option<&str>) -> bool {
        suite.is_none_or(|suite| {
            (environment.names_libraries() || !lock(&self.probe).drivers.is_empty())
                && (self.watches_every_process || !lock(&self.using_suites).contains(suite))
        })
    }

    /// Whether a process of `suite` used the backend; `None` where that is not known.
    pub fn observe(
        &self,
        environment: &Environment,
        suite: Option<&str>,
        touched: &[PathBuf],
    ) -> Option<bool> {
        if touched.is_empty() {
            return None;
        }
        let mut probe = lock(&self.probe);
        let Some(suite) = suite else {
            probe.drivers.extend(touched.iter().filter(|file| environment.is_driver(file)).cloned());
            probe.has_gpu |= has_gpu(touched);
            return None;
        };
        let is_used = probe.is_used(touched, |file| environment.is_named_library(file));
        lock(&self.using_suites).extend(is_used.then(|| suite.to_owned()));
        Some(is_used)
    }
}

impl ProbeUsage {
    fn is_used(&self, touched: &[PathBuf], is_named: impl Fn(&Path) -> bool) -> bool {
        let stem = |file: &Path| Some(file.file_name()?.to_str()?.split(".so").next()?.to_owned());
        // A toolkit's stub has the driver's name, and is another file.
        let is_stub = |file: &Path| self.drivers.iter().any(|driver| stem(driver) == stem(file));
        let is_driver = |file: &PathBuf| self.drivers.contains(file) || (is_named(file) && !is_stub(file));
        if self.has_gpu { has_gpu(touched) } else { touched.iter().any(is_driver) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_probes_own_driver_or_device_counts() {
        for (has_gpu, touched, expected) in [
            (false, "/bin/t /x/libacme.so.1.2", true),
            (false, "/bin/t /x/libacme_blas.so", true),
            (false, "/bin/t /stubs/libacme.so", false),
            (false, "/bin/t /lib/libc.so.6", false),
            (true, "/x/libacme.so.1.2 /dev/zero", false),
            (true, "/x/libacme.so.1.2 /dev/nvidia0", true),
        ] {
            let drivers = BTreeSet::from(["/x/libacme.so.1.2".into()]);
            let probe = ProbeUsage { drivers, has_gpu };
            let files: Vec<PathBuf> = touched.split(' ').map(PathBuf::from).collect();
            assert_eq!(
                probe.is_used(&files, |file| file.to_string_lossy().contains("libacme")),
                expected,
                "{touched}"
            );
        }
    }
}
