//! Finds out why a loader shows no device, since loaders drop a driver that fails without a word.

use std::path::Path;
use std::process::Command;

use super::api::ChildError;
use super::library::{is_not_found, load};
use crate::backend::protocol::FLAG;
use crate::sys::run_helper_until;

/// A child that only opens the runtime.
pub const TASK: &str = "open";

/// Tells a host without the device from a set-up that lacks a file. `driver` is the one on show.
pub fn explain(why: String, kind: &str, driver: Option<&str>, pinned: bool) -> ChildError {
    let Some(driver) = driver else { return ChildError::Absent(why) };
    match load(driver) {
        Err(error) if is_not_found(&error, driver) => {
            if pinned && Path::new(driver).is_absolute() && !driver.starts_with("/usr/") {
                ChildError::SetUp(format!("the driver {driver} does not exist; check `icd` and `runtimes`"))
            } else {
                ChildError::Absent(format!("the driver {driver} is not installed"))
            }
        }
        Err(error) => ChildError::SetUp(format!("cannot load {driver}: {error}; {FIX}")),
        // The driver is here, so it is the loader that is not.
        Ok(_) if why.contains(" is not installed") => ChildError::SetUp(why),
        Ok(_) => match lacking(&linker_log(kind)).into_iter().find(|(name, _)| load(name).is_err()) {
            Some((name, user)) => {
                ChildError::SetUp(format!("{why}: {user} needs {name}, which is missing; {FIX}"))
            }
            None => ChildError::Absent(why),
        },
    }
}

const FIX: &str = "add its pin to `runtimes`, or its folder to `library_path`";

/// What the dynamic linker does while the runtime starts, which shows the parts that a driver loads late.
fn linker_log(kind: &str) -> String {
    let output = std::env::current_exe().and_then(|program| {
        let mut command = Command::new(program);
        command.args([FLAG, kind, TASK]).env("LD_DEBUG", "files").env_remove("LD_DEBUG_OUTPUT");
        // The time limit of the probe covers this, so a hang here is not taken for an absent device.
        run_helper_until(&mut command, || false)
    });
    output
        .ok()
        .flatten()
        .map(|output| String::from_utf8_lossy(&output.stderr).into_owned())
        .unwrap_or_default()
}

/// Libraries that were needed and never mapped, each with the one that needed it.
fn lacking(log: &str) -> Vec<(&str, &str)> {
    let mut wanted = Vec::new();
    for line in log.lines() {
        let Some((name, event)) = line.split_once("file=").and_then(|(_, rest)| rest.split_once(" [")) else {
            continue;
        };
        if let Some((_, user)) = event.split_once("needed by ") {
            let path = user.rsplit_once(" [").map_or(user, |(path, _)| path);
            wanted.push((name, path.rsplit('/').next().unwrap_or(path)));
        } else if event.contains("generating link map") {
            wanted.retain(|(other, _)| *other != name);
        }
    }
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hard_need_that_was_never_met_is_lacking() {
        let log = "  7:\tfile=libm.so.6 [0];  needed by /p/libdriver.so [0]\n\
                     7:\tfile=libm.so.6 [0];  generating link map\n\
                     7:\tfile=libnuma.so [0];  dynamically loaded by /p/libdriver.so [0]\n\
                     7:\tfile=libtbb.so.12 [0];  needed by /p/libpart.so [0]\n";
        assert_eq!(lacking(log), [("libtbb.so.12", "libpart.so")]);
    }
}
