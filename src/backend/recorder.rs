//! Switches on what records a test's calls: ci-orch's own layer for OpenCL, and gfxreconstruct for Vulkan.

use std::path::Path;

use anyhow::Result;

use super::env_changes::keep_in_cache;
use crate::model::case::{Env, Wrapper};
use crate::repro::wire::FOLDER_VARIABLE;

const LAYER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/opencl_layer.so"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorder {
    OpenClLayer,
    Gfxreconstruct,
}

fn wrapper<const N: usize>(env: &Env, (list, layer): (&str, &str), others: [(&str, &str); N]) -> Wrapper {
    let layers = env.get(list).into_iter().map(String::as_str).chain([layer]).collect::<Vec<_>>().join(":");
    let variables = others.into_iter().chain([(list, layers.as_str())]);
    Wrapper {
        prefix: Vec::new(),
        env: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
    }
}

/// Each process of a test that has `env` then writes a file in `folder`.
pub fn opencl_layer(env: &Env, cache_dir: &Path, folder: &Path) -> Result<Wrapper> {
    let layer = keep_in_cache(cache_dir, "ci-orch-recorder.so", LAYER)?;
    // These caches would hand the driver a binary in the place of the source.
    let others = [
        (FOLDER_VARIABLE, &*folder.to_string_lossy()),
        ("PYOPENCL_NO_CACHE", "1"),
        ("SYCL_CACHE_PERSISTENT", "0"),
    ];
    Ok(wrapper(env, ("OPENCL_LAYERS", &layer.to_string_lossy()), others))
}

pub fn gfxreconstruct(env: &Env, file: &Path) -> Wrapper {
    let others = [
        ("GFXRECON_CAPTURE_FILE", &*file.to_string_lossy()),
        ("GFXRECON_CAPTURE_FILE_TIMESTAMP", "false"),
        // Otherwise a crash loses the last calls, and the replay passes.
        ("GFXRECON_CAPTURE_FILE_FLUSH", "true"),
        // So that it can be searched for secrets.
        ("GFXRECON_CAPTURE_COMPRESSION_TYPE", "NONE"),
        // The usual way has a handler for SIGSEGV, which would come between a crash and its backtrace.
        ("GFXRECON_MEMORY_TRACKING_MODE", "unassisted"),
    ];
    wrapper(env, ("VK_INSTANCE_LAYERS", "VK_LAYER_LUNARG_gfxreconstruct"), others)
}
