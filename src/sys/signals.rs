//! Turns the signals that ask ci-orch to stop into a [`Cancel`], and outlives SIGXFSZ.

use anyhow::{Context, Result};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use tokio::signal::unix::{SignalKind, signal};

use super::Cancel;

/// From now on SIGINT, SIGTERM and SIGHUP cancel the work instead of ending the process.
pub fn cancel_on_signals() -> Result<Cancel> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let cancel = Cancel::new();
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        if number == libc::SIGHUP && is_ignored(number) {
            continue;
        }
        let _inside = runtime.enter();
        let mut arrivals = signal(SignalKind::from_raw(number)).context("cannot listen for signals")?;
        let cancel = cancel.clone();
        runtime.spawn(async move {
            arrivals.recv().await;
            cancel.cancel(number as u8);
        });
    }
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(cancel)
}

/// From now on a write past `ulimit -f` is an error, as on a full disk, instead of ending the process.
///
/// The signal is caught and not ignored, since a program that ci-orch starts would go on ignoring it.
#[allow(unsafe_code, reason = "no safe call sets a handler without a thread or a pipe")]
pub fn survive_file_size_limit() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    if !is_ignored(libc::SIGXFSZ) {
        let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
        // SAFETY: the handler does nothing, and the one that it replaces is not used.
        let _ = unsafe { sigaction(Signal::SIGXFSZ, &action) };
    }
}

/// As SIGHUP is under `nohup`.
#[allow(unsafe_code, reason = "nix cannot ask for a handler without setting one")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only writes the present one.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut present) == 0
            && present.sa_sigaction == libc::SIG_IGN
    }
}
