//! Namespaces: of processes and mounts for a supervisor, and others for a test that asks.

use std::fs;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getegid, geteuid};

use crate::sandbox::sys;

const NONE: Option<&str> = None;

/// Makes new namespaces; inside a user namespace, with the same ids, only where there is no other way.
pub fn create(kinds: CloneFlags) -> Result<()> {
    let (user, group) = (geteuid(), getegid());
    match unshare(kinds) {
        // In a user namespace root would lose its say over other users' files.
        Err(Errno::EPERM) if !user.is_root() => {
            unshare(kinds | CloneFlags::CLONE_NEWUSER).context("cannot make a user namespace")?;
            fs::write("/proc/self/setgroups", "deny")
                .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
                .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
                .context("cannot keep this user's id in a user namespace")?;
        }
        other => other.context("cannot make a namespace")?,
    }
    if kinds.contains(CloneFlags::CLONE_NEWNS) {
        // The host's new mounts still arrive; ours never leave.
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE).context("cannot detach mounts")?;
    }
    Ok(())
}

/// Forks the first process of new namespaces, and returns true there. Returns false in the caller once that
/// process has ended, by when the kernel has killed all others inside.
pub fn enter() -> Result<bool> {
    let outside = std::process::id();
    create(CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS)?;
    if let Some(inside) = sys::fork().context("cannot fork")? {
        let _ = waitpid(Pid::from_raw(inside), None);
        return Ok(false);
    }
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    nix::unistd::setsid()?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, NONE).context("cannot mount /proc")?;
    // Tests name files after their pid, so workers must not count alike. This counter is the namespace's own.
    let first_pid = 300 + u64::from(outside) * 7919 % 30_000;
    let _ = fs::write("/proc/sys/kernel/ns_last_pid", first_pid.to_string());
    Ok(true)
}
