//! Makes sure that a test runs on the device that it holds.
//!
//! Vulkan has no device mask, so a process that holds a device is shown `shims/one_vulkan_device.rs` in the place of
//! its driver. Mesa's device-select layer is no way to do this: it ignores the address for programs of Vulkan 1.0,
//! and that of Mesa 22.3 takes a device at any other address. The probe has [`usable`] check what is really on show.

use super::manifest::{self, DRIVER_FILES, OLD_DRIVER_FILES};
use crate::backend::child::api::{ChildError, Result};
use crate::backend::env_changes::{DEVICE_ID, EnvChanges};
use crate::backend::kinds::{cuda, level_zero};
use crate::backend::protocol::{DeviceInfo, PciAddress};
use crate::backend::support::BackendSupport;

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/one_vulkan_device.so"));
/// The shim reads these two.
pub const REAL_DRIVER: &str = "CI_ORCH_VULKAN_DRIVER";
pub const HELD: &str = "CI_ORCH_VULKAN_DEVICE";
/// Tells the probe that the matrix passes `${device.id}` to tests, which then choose for themselves.
const TESTS_SELECT: &str = "CI_ORCH_TESTS_SELECT_DEVICE";

/// Keeps a desktop's preferences, and the implicit layers that carry them out, from changing the device.
pub fn switch_off_others(env: &mut EnvChanges<'_>) {
    let of_mesa = ["DRI_PRIME", "MESA_VK_DEVICE_SELECT", "MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE"];
    env.unset.extend(of_mesa.into_iter().chain(["VK_LOADER_DEVICE_SELECT", REAL_DRIVER, HELD, TESTS_SELECT]));
    let own = &env.backend.env;
    let mut switches = vec!["DISABLE_LAYER_NV_OPTIMUS_1", "DISABLE_LAYER_AMD_SWITCHABLE_GRAPHICS_1"];
    switches.extend((!of_mesa.iter().any(|name| own.contains_key(*name))).then_some("NODEVICE_SELECT"));
    switches.extend(own.values().any(|value| value.contains(DEVICE_ID)).then_some(TESTS_SELECT));
    env.set.extend(switches.into_iter().map(|name| (name.to_owned(), "1".to_owned())));
    env.per_device.insert(HELD.into(), DEVICE_ID.into());
}

/// Puts the shim in front of `library` for processes that hold a device.
pub fn hide_other_devices(env: &mut EnvChanges<'_>, library: &str) -> anyhow::Result<()> {
    let shim = crate::backend::env_changes::keep_in_cache(env.cache_dir, "ci-orch-one-device.so", SHIM)?;
    let file = manifest::write_for(&shim.to_string_lossy(), env.driver_file, env.cache_dir)?;
    env.per_device
        .extend([DRIVER_FILES, OLD_DRIVER_FILES].map(|name| (name.into(), file.display().to_string())));
    env.per_device.insert(REAL_DRIVER.into(), library.into());
    Ok(())
}

/// The one driver that this process's environment shows, with or without the shim.
pub fn chosen_driver() -> Option<String> {
    std::env::var(REAL_DRIVER).ok().or_else(manifest::shown_library)
}

/// The devices among those on show that this process may use.
pub fn usable(shown: &[DeviceInfo]) -> Result<Vec<DeviceInfo>> {
    if let Some(other) = shown.iter().find(|it| it.platform != shown[0].platform) {
        return Err(ChildError::SetUp(format!(
            "several Vulkan drivers have devices here ({}, {}); name one in `icd`, as `ci-orch doctor` lists them",
            shown[0].platform, other.platform
        )));
    }
    match std::env::var(HELD) {
        Ok(id) => {
            held(shown, &id, std::env::var_os(TESTS_SELECT).is_some()).map(|device| vec![device.clone()])
        }
        Err(_) => within_inherited_masks(shown),
    }
}

fn held<'d>(shown: &'d [DeviceInfo], id: &str, tests_select: bool) -> Result<&'d DeviceInfo> {
    let ids = shown.iter().filter_map(|it| it.id.as_deref()).collect::<Vec<_>>().join(", ");
    let is_alone = shown.len() == 1 || ids.is_empty();
    let is_identity = id.starts_with("GPU-") || id.starts_with("MIG-") || PciAddress::parse(id).is_some();
    let numbered = id.parse().ok().and_then(|number: usize| shown.get(number)).filter(|_| tests_select);
    match shown.iter().find(|it| it.id.as_deref() == Some(id)) {
        Some(device) if is_alone || tests_select => Ok(device),
        Some(_) => Err(ChildError::SetUp(format!(
            "a test that holds {id} would see {} devices; name their driver in `icd`, so that the others are hidden",
            shown.len()
        ))),
        None if is_identity => Err(ChildError::Absent(format!("Vulkan shows no device {id}"))),
        // The matrix's own name for a device.
        None => numbered.or(shown.first().filter(|_| is_alone)).ok_or_else(|| {
            ChildError::SetUp(format!("`devices` lists {id}, but Vulkan's devices here are {ids}"))
        }),
    }
}

/// A scheduler hands out GPUs by the masks of their vendors' own APIs, which Vulkan ignores. So that API is asked.
fn within_inherited_masks(shown: &[DeviceInfo]) -> Result<Vec<DeviceInfo>> {
    let kind: &dyn BackendSupport = match shown.first().filter(|it| it.id.is_some()).map(|it| &*it.vendor) {
        Some("NVIDIA") => &cuda::Cuda,
        Some("Intel") => &level_zero::LevelZero,
        _ => return Ok(shown.to_vec()),
    };
    let facts = kind.facts();
    let mut masks = facts.masks.iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    let mask = masks.find(|(_, mask)| !(mask.is_empty() && facts.empty_mask_shows_all));
    let (Some((name, mask)), Some(probe)) = (mask, kind.built_in_probe()) else { return Ok(shown.to_vec()) };
    let allowed: Vec<_> = match (probe.open)() {
        Ok(api) => api.devices().iter().map(DeviceInfo::identity).collect(),
        Err(ChildError::Absent(why)) if mask.is_empty() || !why.contains(" is not installed") => Vec::new(),
        Err(_) if shown.len() == 1 => return Ok(shown.to_vec()),
        Err(_) => {
            return Err(ChildError::SetUp(format!(
                "cannot tell which of {} devices {name}=`{mask}` means, as its own API does not start; \
                 list them in `devices`",
                shown.len()
            )));
        }
    };
    let within: Vec<_> = shown.iter().filter(|it| allowed.contains(&it.identity())).cloned().collect();
    if within.is_empty() {
        return Err(ChildError::Absent(format!("no Vulkan device lies within {name}=`{mask}`")));
    }
    Ok(within)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_sees_the_device_that_it_holds_or_the_probe_says_why_not() {
        let (a, b, software) = (Some("0000:01:00.0"), Some("GPU-b"), None);
        for (ids, id, tests_select, expected) in [
            (&[b][..], "GPU-b", false, "GPU-b"),
            (&[a, b], "GPU-b", true, "GPU-b"),
            (&[a, b], "1", true, "GPU-b"),
            (&[b], "0", false, "GPU-b"),
            (&[software, software], "any", false, "software"),
            // Nothing hides the other.
            (&[b, a], "GPU-b", false, "set-up"),
            (&[a, b], "1", false, "set-up"),
            (&[a, b], "2", true, "set-up"),
            // The device is gone.
            (&[a], "GPU-b", false, "absent"),
            (&[b], "0000:01:00.0", true, "absent"),
            (&[software], "GPU-b", false, "absent"),
        ] {
            let info = |id: &Option<&str>| DeviceInfo { id: id.map(Into::into), ..DeviceInfo::default() };
            let shown: Vec<_> = ids.iter().map(info).collect();
            let said = match held(&shown, id, tests_select) {
                Ok(device) => device.id.as_deref().unwrap_or("software"),
                Err(ChildError::Absent(_)) => "absent",
                Err(_) => "set-up",
            };
            assert_eq!(said, expected, "{id} among {ids:?}");
        }
    }
}
