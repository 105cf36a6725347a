//! The stricter isolation that a suite can ask for. Runs in the test's process, before its program.

use std::fs::{self, File, OpenOptions};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules};
use nix::mount::{MsFlags, mount};
use nix::sched::CloneFlags;

use super::namespaces;
use crate::sandbox::job::Job;
use crate::sandbox::sys;

const TMP: &str = "/tmp";

pub fn is_wanted(job: &Job) -> bool {
    job.isolation.network || job.isolation.files || job.isolation.tmp
}

pub fn apply(job: &Job) -> Result<()> {
    let writable: Vec<PathBuf> = job.isolation.writable.iter().map(|path| job.cwd.join(path)).collect();
    if job.isolation.network {
        own_network().context("this host cannot give `isolate.network`")?;
    }
    if job.isolation.tmp {
        let program = job.argv.first().map(|program| job.cwd.join(program));
        let kept = [job.cwd.clone()].into_iter().chain(program).chain(writable.iter().cloned());
        own_tmp(kept.collect()).context("this host cannot give `isolate.tmp`")?;
    }
    if job.isolation.files {
        // Drivers write to their devices, and name threads through /proc.
        let always = ["/dev", "/proc"].into_iter().chain(job.isolation.tmp.then_some(TMP)).map(PathBuf::from);
        read_only(always.chain(writable)).context("this host cannot give `isolate.files`")?;
    }
    Ok(())
}

fn own_network() -> Result<()> {
    namespaces::create(CloneFlags::CLONE_NEWNET)?;
    sys::raise_loopback(UnixDatagram::unbound()?.as_fd()).context("cannot bring up the loopback")
}

/// An empty `/tmp`, but for those of `kept` that are in it.
fn own_tmp(mut kept: Vec<PathBuf>) -> Result<()> {
    namespaces::create(CloneFlags::CLONE_NEWNS)?;
    kept.retain(|path| path.starts_with(TMP) && path != Path::new(TMP));
    let open = |path: &Path| OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path).ok();
    let hidden: Vec<(File, PathBuf)> =
        kept.into_iter().filter_map(|path| Some((open(&path)?, path))).collect();
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(Some("tmpfs"), TMP, Some("tmpfs"), flags, Some("mode=1777")).context("cannot mount /tmp")?;
    for (original, path) in hidden {
        if original.metadata()?.is_dir() {
            fs::create_dir_all(&path)?;
        } else if !path.exists() {
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            File::create(&path)?;
        }
        let source = format!("/proc/self/fd/{}", original.as_raw_fd());
        mount(Some(source.as_str()), &path, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
            .with_context(|| format!("cannot keep {}", path.display()))?;
    }
    Ok(())
}

fn read_only(writable: impl Iterator<Item = PathBuf>) -> Result<()> {
    let writing = AccessFs::from_write(ABI::V3);
    let rules = Ruleset::default().handle_access(writing)?.create()?;
    let status = rules.add_rules(path_beneath_rules(writable, writing))?.restrict_self()?;
    ensure!(status.ruleset != RulesetStatus::NotEnforced, "its kernel has no Landlock");
    Ok(())
}
