//! `RESOURCE_GROUPS`: the resource file, and the variables that tell a test what it was given.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::framework::host::{SuiteHost, TestVariables};
use crate::model::resources::{Grant, ResourceClaim, ResourcePool, Resources, Shortage};

const COUNT: &str = "CTEST_RESOURCE_GROUP_COUNT";
/// For tests that take the id as a place among the devices that they see.
const DEVICE_ID: &str = "CI_ORCH_RESOURCE_ID";
/// A type of resource in a resource file is a device if its name holds one of these.
const DEVICE_WORDS: [&str; 6] = ["gpu", "device", "cuda", "xpu", "fpga", "accelerator"];

#[derive(Debug, Default)]
pub struct ResourceProperties {
    pub pool: Arc<ResourcePool>,
    pub claim: Option<Arc<ResourceClaim>>,
    /// `GENERATED_RESOURCE_SPEC_FILE`.
    pub generates: Option<PathBuf>,
}

#[derive(Default)]
pub struct ResourceVariables {
    pub env: Vec<(String, Option<String>)>,
    pub note: Option<String>,
}

pub fn names_devices(kind: &str) -> bool {
    DEVICE_WORDS.iter().any(|word| kind.contains(word))
}

impl ResourceProperties {
    pub fn read_generated(&self, host: &dyn SuiteHost) -> Result<()> {
        self.generates.iter().try_for_each(|file| read(file, host).map(|found| self.pool.describe(found)))
    }

    pub fn variables(&self, around: &TestVariables) -> Result<ResourceVariables> {
        let too_few =
            |Shortage(kind)| anyhow!("the resource file has too few `{kind}` for its RESOURCE_GROUPS");
        let grants = self.claim.as_ref().map(|claim| claim.grants()).transpose().map_err(too_few)?.flatten();
        let Some((claim, grants)) = self.claim.as_ref().zip(grants) else {
            let count = self.pool.is_described().then(|| "0".to_owned());
            return Ok(ResourceVariables { env: vec![(COUNT.to_owned(), count)], note: None });
        };
        let device = around.env.get(DEVICE_ID).or(around.device_id.as_ref()).map_or("0", String::as_str);
        let mut groups = BTreeMap::<usize, BTreeMap<&str, Vec<String>>>::new();
        for (need, grant) in claim.needs.iter().zip(&grants) {
            let id = if let Grant::Id(id) = grant { id } else { device };
            let of_kind = groups.entry(need.group).or_default().entry(&need.kind).or_default();
            of_kind.push(format!("id:{id},slots:{}", need.slots));
        }
        let mut env = vec![(COUNT.to_owned(), Some(groups.len().to_string()))];
        for (number, kinds) in groups {
            let name = format!("CTEST_RESOURCE_GROUP_{number}");
            for (kind, given) in &kinds {
                env.push((format!("{name}_{}", kind.to_uppercase()), Some(given.join(";"))));
            }
            env.push((name, Some(Vec::from_iter(kinds.into_keys()).join(","))));
        }
        let devices = grants.iter().filter(|grant| matches!(grant, Grant::Device(_))).count();
        let note = (devices > 1).then(|| format!("all {devices} of its RESOURCE_GROUPS got the same device"));
        Ok(ResourceVariables { env, note })
    }
}

pub fn read(file: &Path, host: &dyn SuiteHost) -> Result<Resources> {
    let text = host.read_list(file)?;
    parse(&text).with_context(|| format!("{} is not a resource file of CTest's", host.display(file)))
}

#[derive(Deserialize)]
struct ResourceFile {
    version: Value,
    local: Vec<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
struct ResourceEntry {
    id: String,
    slots: Option<u32>,
}

fn parse(text: &str) -> Result<Resources> {
    let ResourceFile { version, local } = serde_json::from_str(text)?;
    ensure!(version["major"] == 1 && version["minor"] == 0, "its version must be 1.0");
    ensure!(local.len() <= 1, "`local` may have only one entry");
    let is_word = |text: &str| {
        !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    };
    let mut resources = Resources::new();
    // CTest keeps other keys for later versions.
    let is_kind = |kind: &str| is_word(kind) && !kind.starts_with(|first: char| first.is_ascii_digit());
    for (kind, entries) in local.into_iter().flatten().filter(|(kind, _)| is_kind(kind)) {
        let units = resources.entry(kind).or_default();
        for ResourceEntry { id, slots } in serde_json::from_value::<Vec<_>>(entries)? {
            ensure!(is_word(&id), "the id `{id}` may hold only a-z, 0-9 and _");
            units.insert(id, slots.unwrap_or(1).into());
        }
    }
    Ok(resources)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_file_is_read_as_ctest_reads_it() {
        let with =
            |local| parse(&format!(r#"{{"version": {{"major": 1, "minor": 0}}, "local": [{local}]}}"#));
        let found = with(r#"{"gpus": [{"id": "a"}, {"id": "1", "slots": 4}], "Later": 3}"#).unwrap();
        assert_eq!(found, [("gpus".into(), [("a".into(), 1), ("1".into(), 4)].into())].into());
        for wrong in [r#"{"gpus": [{"id": "GPU-1"}]}"#, r#"{"gpus": [{"id": "0", "slots": -1}]}"#, "{}, {}"] {
            assert!(with(wrong).is_err(), "{wrong}");
        }
        assert!(parse(r#"{"version": {"major": 2, "minor": 0}, "local": []}"#).is_err());
    }
}
