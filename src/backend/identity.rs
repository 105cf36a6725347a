//! What names one physical device under every API.
//!
//! Each probe reports a device's [`DeviceType`], its UUID and its [`PciAddress`], as far as its API tells them.
//! [`identity`] makes one name of these, which keys the device's locks and its quarantine entries. It is not the
//! device's id, which selects the device under one API, and may be 0 for another GPU in each job.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceType {
    /// It runs on the host's processor, as PoCL, lavapipe and emulators do.
    #[default]
    Software,
    Gpu,
    /// Other hardware, such as an FPGA.
    Accelerator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
    pub function: u32,
}

impl PciAddress {
    /// Reads `0000:3b:00.0`, with a domain of any width or none.
    pub fn parse(text: &str) -> Option<Self> {
        let number = |text| u32::from_str_radix(text, 16).ok();
        let (slot, function) = text.trim().split_once('.')?;
        let mut parts = slot.rsplitn(3, ':');
        let (device, bus) = (number(parts.next()?)?, number(parts.next()?)?);
        let domain = parts.next().map_or(Some(0), number)?;
        Some(Self { domain, bus, device, function: number(function)? }).filter(Self::is_real)
    }

    /// Drivers that do not know the address give zeros, which is the host bridge, or all ones.
    fn is_real(&self) -> bool {
        let Self { domain, bus, device, function } = *self;
        [domain, bus, device, function] != [0; 4] && bus < 256 && device < 32 && function < 8
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

/// The name of a piece of hardware on its host. `vendor` holds `NVIDIA` or `Intel` for theirs.
///
/// NVIDIA gives one UUID under all APIs, and only that tells the MIG instances at one address apart. Others give
/// one card different UUIDs under different drivers, or like cards the same, so there the address counts.
pub fn identity(vendor: &str, name: &str, uuid: Option<[u8; 16]>, pci: Option<PciAddress>) -> Option<String> {
    match (uuid.filter(|uuid| *uuid != [0; 16]), pci.filter(PciAddress::is_real)) {
        (Some(uuid), _) if vendor.contains("NVIDIA") => Some(nvidia_id(&uuid, name)),
        // The last byte counts the tiles of one card from 1.
        (Some([.., 0, 0, 0, 0, tile @ 1..=255]), Some(pci)) if vendor.contains("Intel") => {
            Some(format!("{pci}/{}", tile - 1))
        }
        (_, Some(pci)) => Some(pci.to_string()),
        (uuid, None) => uuid.map(|uuid| dashed(&uuid)),
    }
}

/// An NVIDIA device's UUID, as `CUDA_VISIBLE_DEVICES` takes it.
pub fn nvidia_id(uuid: &[u8; 16], name: &str) -> String {
    format!("{}-{}", if name.contains(" MIG ") { "MIG" } else { "GPU" }, dashed(uuid))
}

fn dashed(uuid: &[u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&uuid[part])).join("-")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn one_card_has_one_name_and_its_parts_have_their_own() {
        let uuid = |first, last| Some(std::array::from_fn(|at| [first, 0, last][at.div_ceil(14)]));
        let (pci, zeros) = (PciAddress::parse("3B:00.0"), "000000-0000-0000-0000-000000000000");
        let unknown = Some(PciAddress { domain: 0, bus: 0, device: 0, function: 0 });
        for (vendor, name, uuid, pci, expected) in [
            ("NVIDIA", "H100", uuid(7, 0), pci, format!("GPU-07{zeros}")),
            ("NVIDIA Corporation", "H100", uuid(7, 0), None, format!("GPU-07{zeros}")),
            ("NVIDIA", "H100 MIG 1g.10gb", uuid(8, 0), pci, format!("MIG-08{zeros}")),
            ("AMD", "MI210", uuid(1, 1), pci, "0000:3b:00.0".into()),
            ("AMD", "MI210 (RADV)", uuid(2, 0), pci, "0000:3b:00.0".into()),
            ("Intel", "Arc", uuid(1, 0), pci, "0000:3b:00.0".into()),
            ("Intel(R) Corporation", "Max 1550", uuid(1, 2), pci, "0000:3b:00.0/1".into()),
            ("Intel", "Arc", Some([2; 16]), pci, "0000:3b:00.0".into()),
            ("Arm", "Mali", uuid(9, 0), unknown, format!("09{zeros}")),
            ("NVIDIA", "H100", uuid(0, 0), None, String::new()),
        ] {
            assert_eq!(identity(vendor, name, uuid, pci).unwrap_or_default(), expected, "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]
        #[test]
        fn an_address_that_is_read_can_be_written_and_read_again(text in "([0-9a-fA-F]{0,9}:){0,3}[01é]?[0-9]\\.[0-9]") {
            if let Some(address) = PciAddress::parse(&text) {
                prop_assert_eq!(PciAddress::parse(&address.to_string()), Some(address));
            }
        }
    }
}
