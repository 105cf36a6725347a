//! What ci-orch asks of the child that loads a runtime, and what the child answers.

use serde::{Deserialize, Serialize};

use super::identity::identity;
pub use super::identity::{DeviceType, PciAddress};
use crate::config::backend::Expect;

/// The first argument of such a child.
pub(super) const FLAG: &str = "--backend-child";
/// Starts the line that holds a [`DeviceList`].
pub(super) const DEVICE_LIST_MARK: &str = "ci-orch found: ";
/// Starts the line that says why the child gave up.
pub(super) const ERROR_MARK: &str = "ci-orch gave up: ";

/// A probe's exit code where this host has no such device.
pub const ABSENT: u8 = 77;
/// A probe's exit code where the set-up is at fault.
pub const SET_UP: u8 = 126;
/// The built-in probe's exit code where its kernel ran, and gave wrong results.
pub const WRONG_RESULTS: u8 = 2;

/// One device, as its runtime describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// Set for hardware. It selects the device in any later process.
    pub id: Option<String>,
    pub platform: String,
    pub vendor: String,
    pub device: String,
    pub driver: String,
    pub device_type: DeviceType,
    pub uuid: Option<[u8; 16]>,
    pub pci: Option<PciAddress>,
}

impl DeviceInfo {
    /// Its name under every API. A software device has none, whatever UUID it makes up.
    pub fn identity(&self) -> Option<String> {
        identity(&self.vendor, &self.device, self.uuid, self.pci)
            .filter(|_| self.device_type != DeviceType::Software)
    }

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
pub struct DeviceList {
    pub devices: Vec<DeviceInfo>,
    /// The device that the same process goes on to check, by its place in `devices`.
    pub checks: Option<usize>,
    /// The driver's version as its vendor names releases, where the API gives another.
    pub release: Option<String>,
}

impl DeviceList {
    /// It is printed before any kernel runs, so it is there even where the child then crashed.
    pub fn read(output: &[u8]) -> Option<Self> {
        serde_json::from_str(&marked_line(output, DEVICE_LIST_MARK)?).ok()
    }
}

/// Why a built-in probe or self-test gave up.
pub fn read_error(output: &[u8]) -> Option<String> {
    marked_line(output, ERROR_MARK)
}

fn marked_line(output: &[u8], mark: &str) -> Option<String> {
    String::from_utf8_lossy(output).lines().find_map(|line| Some(line.split_once(mark)?.1.trim().to_owned()))
}

#[derive(Clone, Copy, Debug)]
pub enum ChildTask<'a> {
    /// List the devices. Where only one is expected and it is not among `skip`, check it too.
    /// `skip` holds ids and identities.
    Survey {
        skip: &'a [String],
        /// Any hardware may be in use, so none is to be checked.
        busy: bool,
    },
    /// Only list the devices.
    List,
    /// List the devices, and check the first that is expected.
    Check,
    SelfTest(&'a str),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::values::Pattern;

    #[test]
    fn a_listing_is_found_among_a_runtime_s_chatter() {
        let output = b"warning \xff: no newline ci-orch found: {\"devices\": [], \"checks\": 0}\r\nmore\n";
        assert_eq!(DeviceList::read(output), Some(DeviceList { checks: Some(0), ..DeviceList::default() }));
        assert_eq!(DeviceList::read(b"ci-orch found: {\"devi"), None);
    }

    #[test]
    fn a_mismatch_names_what_was_expected_and_what_was_found() {
        let expect = Expect { device: Pattern::parse("FPGA").ok(), ..Expect::default() };
        let found = |device: &str| DeviceInfo { device: device.into(), ..DeviceInfo::default() };
        assert_eq!(found("An FPGA Emulator").mismatch(&expect), None);
        assert_eq!(
            found("A CPU").mismatch(&expect).unwrap(),
            "expected a device that matches `FPGA`, but found `A CPU`"
        );
    }
}
