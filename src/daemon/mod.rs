//! Runs the engine with nobody present, and shows what it found over HTTP.
//!
//! One thread works through the jobs, one watches the configuration, and the server has the rest.
//! They meet in [`Shared`]. The store is read afresh for each question, so commands beside the daemon show.

mod agenda;
mod bisection;
mod cleanup;
mod http;
mod keeping;
mod live;
pub mod lock;
pub mod log;
pub mod overview;
mod settings;
pub mod state;
mod update;
mod worker;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::sync::broadcast;

use self::http::guard::Access;
use self::lock::Lock;
use self::settings::Settings;
use self::state::State;
use crate::model::exit::UsageError;
use crate::model::lock::lock;
use crate::project::Project;
use crate::sys::Cancel;

/// How soon an edit, a signal or a due run is noticed.
const TICK: Duration = Duration::from_millis(250);

/// How the server is reached. These are flags, since an update can rewrite the matrix.
pub struct Listen {
    pub address: SocketAddr,
    pub hosts: Vec<String>,
    pub public_read: bool,
}

struct Shared {
    settings: Mutex<Settings>,
    state: Mutex<State>,
    /// Rung when a job is queued.
    bell: Condvar,
    /// Events of the current run, as JSON.
    events: broadcast::Sender<Arc<str>>,
    stop: Cancel,
    lock: Lock,
}

impl Shared {
    /// The last good configuration.
    fn project(&self) -> Arc<Project> {
        lock(&self.settings).project()
    }

    /// Changes the state and saves it, so that a restart loses nothing.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let value = change(&mut state);
        let trouble = self.lock.save(&state).err().map(|error| format!("{error:#}"));
        state.note("state", trouble);
        self.bell.notify_all();
        value
    }

    /// Records that something is wrong with `topic`, or is no longer.
    fn note(&self, topic: &str, trouble: Option<String>) {
        if lock(&self.state).problems.get(topic) != trouble.as_ref() {
            self.change(|state| state.note(topic, trouble));
        }
    }

    fn reload(&self, patient: bool) {
        let outcome = lock(&self.settings).reload(patient);
        if let Some(outcome) = outcome {
            self.note("config", outcome.err());
        }
    }
}

/// Serves until `stop` is cancelled and the current job has ended.
pub fn serve(project: Project, listen: Listen, stop: Cancel) -> Result<()> {
    let access = Access::new(&listen, &project)?;
    project.store()?;
    let lock = Lock::take(&project.state_dir)?;
    let listener = TcpListener::bind(listen.address).map_err(|error| {
        UsageError(format!(
            "cannot listen on {}: {error}; choose another address with --listen",
            listen.address
        ))
    })?;
    let address = listener.local_addr()?;
    let mut state = lock.recall()?;
    state.wake(address, jiff::Timestamp::now());
    let shared = Arc::new(Shared {
        settings: Mutex::new(Settings::new(project)),
        state: Mutex::new(state),
        bell: Condvar::new(),
        events: broadcast::channel(1024).0,
        stop,
        lock,
    });
    shared.change(|_| ());

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .max_blocking_threads(8)
        .enable_all()
        .build()?;
    runtime.block_on(async { http::spawn(listener, Arc::clone(&shared), access) })?;
    log::info("listening", json!({"url": format!("http://{address}"), "version": env!("CARGO_PKG_VERSION")}));

    std::thread::scope(|scope| {
        let watcher = std::thread::Builder::new().name("watcher".into());
        watcher.spawn_scoped(scope, || watch(&shared)).context("cannot start a thread")?;
        worker::work(&shared);
        anyhow::Ok(())
    })?;
    runtime.shutdown_timeout(Duration::from_secs(2));
    log::info("stopped", json!({"signal": shared.stop.signal()}));
    Ok(())
}

/// Reports a bad edit, and saves the progress for `ci-orch status`, even in the middle of a long run.
fn watch(shared: &Shared) {
    for tick in (0..4).cycle().take_while(|_| shared.stop.signal().is_none()) {
        std::thread::sleep(TICK);
        shared.reload(true);
        if tick == 0 && lock(&shared.state).current.is_some() {
            shared.change(|_| ());
        }
    }
}
