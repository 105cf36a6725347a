//! Which of a test's variables are the backend's, for frameworks that would drop or replace them.

use std::path::Path;

use crate::backend;
use crate::backend::Device;
use crate::config::suite::Suite;
use crate::exec::installed_backend::InstalledBackend;
use crate::framework::TestVariables;
use crate::model::case::Wrapper;
use crate::project::Project;

/// The environment that a suite's tests get on one device.
pub fn of_test(
    project: &Project,
    installed: &InstalledBackend,
    suite: &Suite,
    device: Option<&Device>,
    wrapper: Option<&Wrapper>,
) -> TestVariables {
    let (backend_env, mut env) = (&installed.backend.env, installed.env(project, device));
    env.extend(suite.env.clone());
    let choosers: Vec<_> =
        backend::device_masks().chain(backend::selectors()).chain(["CI_ORCH_DEVICE"]).collect();
    let chooses_device = |name: &&String| {
        backend_env.get(*name).is_some_and(|value| value.contains("${device.id}"))
            || choosers.contains(&name.as_str())
    };
    let choose_device: Vec<String> = env.keys().filter(chooses_device).cloned().collect();
    let is_ours = |name: &String| {
        env.get(name) != project.caller.get(name)
            || choose_device.contains(name)
            || backend_env.contains_key(name)
            || suite.env.contains_key(name)
    };
    let of_wrapper = wrapper.iter().flat_map(|wrapper| wrapper.env.keys());
    let ours: Vec<String> = of_wrapper.chain(env.keys().filter(|name| is_ours(name))).cloned().collect();
    let mut caches = backend::cache_variables(Path::new("/"));
    caches.extend(installed.environment.temp_variables(Path::new("/")));
    let matters = |name: &String| {
        is_ours(name) || ours.contains(name) || backend::steers_runtime(name) || caches.contains_key(name)
    };
    let unrelated =
        project.caller.keys().filter(|name| !matters(name)).cloned().chain(["PWD".to_owned()]).collect();
    let device_id = device.map(|device| device.id.clone());
    TestVariables { env, choose_device, ours, unrelated, device_id }
}
