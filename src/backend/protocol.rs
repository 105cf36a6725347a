//! What ci-orch asks of the child that loads a runtime, and what the child answers.

use serde::{Deserialize, Serialize};

use crate::config::backend::{Backend, BackendKind, Expect};
use crate::model::case::Command;

/// The first argument of such a child.
pub(super) const FLAG: &str = "--backend-child";
/// Starts the line that holds a [`Listing`].
pub(super) const LISTING: &str = "ci-orch found: ";
/// Starts the line that says why the child gave up.
pub(super) const TROUBLE: &str = "ci-orch gave up: ";

/// A probe's exit code where this host has no such device.
pub const ABSENT: u8 = 77;
/// A probe's exit code where the set-up is at fault.
pub const SET_UP: u8 = 126;

/// One device, as its runtime describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// Set for hardware. It selects the device in any later process.
    pub id: Option<String>,
    pub platform: String,
    pub vendor: String,
    pub device: String,
    pub driver: String,
}

impl Found {
    /// How this differs from what the matrix expects, naming both.
    pub fn mismatch(&self, expect: &Expect) -> Option<String> {
        let fields = [
            ("platform", &expect.platform, &self.platform),
            ("device", &expect.device, &self.device),
            ("driver", &expect.driver, &self.driver),
        ];
        fields.into_iter().find_map(|(what, pattern, found)| {
            let pattern = &pattern.as_ref().filter(|pattern| !pattern.0.is_match(found))?.0;
            Some(format!("expected a {what} that matches `{pattern}`, but found `{found}`"))
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub devices: Vec<Found>,
    /// The device that the same process goes on to check, by its place in `devices`.
    pub checks: Option<usize>,
}

impl Listing {
    /// It is printed before any kernel runs, so it is there even where the child then crashed.
    pub fn read(output: &[u8]) -> Option<Self> {
        serde_json::from_str(&marked_line(output, LISTING)?).ok()
    }
}

/// Why a built-in probe or self-test gave up.
pub fn trouble(output: &[u8]) -> Option<String> {
    marked_line(output, TROUBLE)
}

fn marked_line(output: &[u8], mark: &str) -> Option<String> {
    String::from_utf8_lossy(output).lines().find_map(|line| Some(line.split_once(mark)?.1.trim().to_owned()))
}

#[derive(Clone, Copy, Debug)]
pub enum Task<'a> {
    /// List the devices. Where only one is expected and it is not among `skip`, check it too.
    Survey {
        skip: &'a [String],
        /// Any hardware may be in use, so none is to be checked.
        busy: bool,
    },
    /// List the devices, and check the first that is expected.
    Check,
    SelfTest(&'a str),
}

/// The command that does `task`; `None` for a kind with nothing built in.
pub fn child_command(backend: &Backend, task: Task<'_>) -> Option<Command> {
    let kind = match backend.kind {
        BackendKind::Opencl => "opencl",
        BackendKind::LevelZero => "level-zero",
        BackendKind::Cuda => "cuda",
        BackendKind::Custom => return None,
    };
    let mut argv = vec![own_program(), FLAG.to_owned(), kind.to_owned()];
    match task {
        Task::Survey { skip, busy } => {
            argv.push("survey".to_owned());
            argv.extend(busy.then(|| "busy=yes".to_owned()));
            argv.extend(skip.iter().map(|id| format!("skip={id}")));
        }
        Task::Check => argv.push("check".to_owned()),
        Task::SelfTest(name) => argv.push(name.to_owned()),
    }
    let Expect { platform, device, driver } = &backend.expect;
    for (name, pattern) in [("platform", platform), ("device", device), ("driver", driver)] {
        argv.extend(pattern.iter().map(|pattern| format!("{name}={}", pattern.0)));
    }
    if !backend.runtimes.is_empty() {
        argv.push("pinned=yes".to_owned());
    }
    Some(Command::new(argv))
}

/// A daemon may outlive its file, which the kernel then marks; an upgrade has put the new one there.
fn own_program() -> String {
    let path =
        std::env::current_exe().map_or_else(|_| "ci-orch".to_owned(), |path| path.display().to_string());
    path.trim_end_matches(" (deleted)").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::values::Pattern;

    #[test]
    fn a_listing_is_found_among_a_runtime_s_chatter() {
        let output = b"warning \xff: no newline ci-orch found: {\"devices\": [], \"checks\": 0}\r\nmore\n";
        assert_eq!(Listing::read(output), Some(Listing { devices: Vec::new(), checks: Some(0) }));
        assert_eq!(Listing::read(b"ci-orch found: {\"devi"), None);
    }

    #[test]
    fn a_mismatch_names_what_was_expected_and_what_was_found() {
        let expect = Expect { device: Pattern::parse("FPGA").ok(), ..Expect::default() };
        let found = |device: &str| Found { device: device.into(), ..Found::default() };
        assert_eq!(found("An FPGA Emulator").mismatch(&expect), None);
        assert_eq!(
            found("A CPU").mismatch(&expect).unwrap(),
            "expected a device that matches `FPGA`, but found `A CPU`"
        );
    }
}
