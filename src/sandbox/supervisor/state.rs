//! Sets a supervisor up, once for all its jobs.

use std::fs::File;

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::filter::PtraceFilter;
use super::namespaces;
use super::output::OutputChannel;
use super::spawn::Spawner;
use crate::sandbox::sys;

/// What lasts from one job to the next.
pub struct SupervisorState {
    pub in_namespaces: bool,
    pub traced: bool,
    pub child_signals: SignalFd,
    pub filter: PtraceFilter,
    pub output: OutputChannel,
    pub spawner: Spawner,
}

impl SupervisorState {
    /// `None` in the process that stayed outside the namespaces, once the one inside has ended.
    pub fn set_up(in_namespaces: bool, traced: bool) -> Result<Option<Self>> {
        // Only the end of the socket ends a supervisor, so no signal leaves a test without one.
        // With SIGXFSZ blocked too, a write past `ulimit -f` fails as on a full disk.
        SigSet::all().thread_block()?;
        sys::reset_inherited();
        let _ = prctl::set_name(c"ci-orch-sandbox");
        nix::unistd::dup2_stdin(File::open("/dev/null").context("cannot open /dev/null")?)?;
        if in_namespaces && !namespaces::enter()? {
            return Ok(None);
        }
        prctl::set_child_subreaper(true).context("cannot adopt orphans")?;
        if traced {
            // Snapshots replace the kernel's cores. Only a limit of 1 also stops those that are piped.
            let (_, hard) = getrlimit(Resource::RLIMIT_CORE)?;
            setrlimit(Resource::RLIMIT_CORE, hard.min(1), hard)?;
        }
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Some(Self {
            in_namespaces,
            traced,
            child_signals: SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?,
            filter: if traced { PtraceFilter::install() } else { PtraceFilter::default() },
            output: OutputChannel::open(false).context("cannot open a pipe for tests")?,
            spawner: Spawner::new()?,
        }))
    }
}
