//! Turns the signals that ask ci-orch to stop into a [`Cancel`].

use anyhow::{Context, Result};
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

/// As SIGHUP is under `nohup`.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
