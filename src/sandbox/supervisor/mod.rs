//! The process that is each test's parent and tracer. It has one thread, and serves one worker.

mod caught;
mod filter;
mod isolation;
mod namespaces;
mod output;
mod session;
mod spawn;
mod tracer;
mod writes;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use self::filter::PtraceFilter;
use self::output::Terminal;
use self::spawn::Spawner;
use super::client::Mode;
use super::job::Job;
use super::sys::{self, Registers};
use super::wire::{Channel, Reply, Request, SUPERVISE, TRACED};

/// Does the work of a supervisor, if ci-orch started this process as one.
pub fn child_main() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    args.next().filter(|first| first == SUPERVISE)?;
    let in_namespaces = args.next()? == Mode::Namespaces.as_str();
    let traced = args.next()? == TRACED && Registers::SUPPORTED;
    let socket = io::stdin().as_fd().try_clone_to_owned().ok()?;
    let mut channel = Channel::new(UnixStream::from(socket));
    let served = Host::set_up(in_namespaces, traced).and_then(|host| match host {
        Some(mut host) => host.serve(&mut channel),
        None => Ok(()),
    });
    Some(served.map_or_else(
        |error| {
            let _ = channel.send(&Reply::Failed(format!("{error:#}")));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

/// What lasts from one job to the next.
struct Host {
    in_namespaces: bool,
    traced: bool,
    child_signals: SignalFd,
    filter: PtraceFilter,
    terminal: Terminal,
    spawner: Spawner,
}

impl Host {
    /// `None` in the process that stayed outside the namespaces, once the one inside has ended.
    fn set_up(in_namespaces: bool, traced: bool) -> Result<Option<Self>> {
        // Only the end of the socket ends a supervisor, so no signal leaves a test without one.
        SigSet::all().thread_block()?;
        sys::forget_inheritance();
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
            terminal: Terminal::open().context("cannot open a terminal or a pipe for tests")?,
            spawner: Spawner::new()?,
        }))
    }

    fn serve(&mut self, channel: &mut Channel) -> Result<()> {
        channel.send(&Reply::Ready)?;
        while let Ok(request) = channel.receive::<Request<Job>>() {
            if let Request::Run { job, stream_output } = request {
                let done = session::run(self, channel, &job, stream_output)?;
                let stuck = done.stuck;
                channel.send(&Reply::Done(done))?;
                if stuck {
                    break;
                }
            }
        }
        Ok(())
    }
}
