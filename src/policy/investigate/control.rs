//! What another backend is to the one on which a test failed.

use std::collections::BTreeMap;

use crate::model::code::Files;
use crate::model::report::BackendReport;

/// A backend as its probe and its pins describe it.
#[derive(Clone, Debug, Default)]
pub struct DriverFacts {
    pub backend: String,
    pub platform: Option<String>,
    pub vendor: Option<String>,
    pub driver: Option<String>,
    pub pins: BTreeMap<String, String>,
}

/// Where a test runs for comparison.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Control {
    pub label: String,
    /// That of the backend on which the test failed, with the version in which they differ.
    pub own_label: String,
    pub relation: Relation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relation {
    Version {
        is_later: bool,
    },
    Vendor(String),
    /// Another product of the same vendor, or the same driver. It shares too much to be a control.
    SameVendor,
    /// Another version, with another build or other settings of the test.
    OtherProgram,
}

/// A test as it ran on one backend.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// A hash of how it is started.
    pub command: u32,
    pub files: Files,
}

impl Program {
    /// One that fails early loads less than one that passes.
    pub fn is_same_as(&self, control: &Self) -> bool {
        self.command == control.command || (!self.files.is_empty() && self.files.are_among(&control.files))
    }
}

fn numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}

impl DriverFacts {
    pub fn of(report: &BackendReport) -> Self {
        let BackendReport { name, platform, vendor, driver, pins, .. } = report.clone();
        Self { backend: name, platform, vendor, driver, pins }
    }

    /// For example `ocl-cpu 2025.0.5`. The version is that of a pin in which it differs from `other`, if any.
    pub fn label(&self, other: Option<&Self>) -> String {
        let differs = |(name, version): &(&String, &String)| {
            other.is_some_and(|it| it.pins.get(*name) != Some(version))
        };
        let pin =
            self.pins.iter().find(differs).filter(|_| other.is_some_and(|it| it.backend == self.backend));
        // The pins of one runtime mostly share its version.
        let is_usual =
            |version: &&String| self.pins.values().filter(|it| it == version).count() * 2 > self.pins.len();
        let is_version = |text: &&String| text.starts_with(|c: char| c.is_ascii_digit());
        let pinned = pin.map(|(_, version)| version).or(self.pins.values().find(is_usual));
        let version = pinned.filter(is_version).or(self.driver.as_ref());
        version.map_or_else(|| self.backend.clone(), |version| format!("{} {version}", self.backend))
    }

    /// Companies spell their names differently under each API. A backend that names none stands for itself.
    fn vendor_key(&self) -> String {
        let name = self.vendor.as_ref().or(self.platform.as_ref()).map(|name| name.to_lowercase());
        let first_word = |name: String| {
            let mut words =
                name.split(|c: char| !c.is_alphanumeric()).filter(|word| !["", "the"].contains(word));
            words.next().map(|word| word.replace("advanced", "amd"))
        };
        name.and_then(first_word).unwrap_or_else(|| format!("({})", self.backend))
    }

    /// What `other` is to this one. `is_same_test` says whether the same program ran there in the same way.
    pub fn compare(&self, other: &Self, is_same_test: bool) -> Control {
        let is_same_product = self.platform.is_some() && self.platform == other.platform;
        let versions = self.driver.as_ref().zip(other.driver.as_ref()).filter(|(own, other)| own != other);
        let relation = match versions.filter(|_| is_same_product) {
            None if self.backend != other.backend => match other.vendor_key() {
                vendor if is_same_product || vendor == self.vendor_key() => Relation::SameVendor,
                vendor => Relation::Vendor(vendor),
            },
            _ if !is_same_test => Relation::OtherProgram,
            // Other pins of the same backend are earlier ones, whatever their numbers.
            Some((own, theirs)) if self.backend != other.backend => {
                Relation::Version { is_later: numbers(theirs) > numbers(own) }
            }
            _ => Relation::Version { is_later: false },
        };
        Control { label: other.label(Some(self)), own_label: self.label(Some(other)), relation }
    }
}
