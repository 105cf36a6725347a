//! What the pages share.

use std::collections::HashMap;
use std::sync::Arc;

use minijinja::value::Serde;
use minijinja::{Value, context};

use crate::daemon::state::DaemonState;
use crate::model::quarantine::ListedEntry;
use crate::project::Project;
use crate::store::Store;

pub const GRID_RUNS: u32 = 30;

/// What a page is made from.
pub struct PageData {
    pub project: Arc<Project>,
    pub store: Store,
    pub quarantine: Vec<ListedEntry>,
    pub daemon: DaemonState,
    /// The parameters of the path and the query.
    pub asked: HashMap<String, String>,
}

impl PageData {
    pub fn asked(&self, name: &str) -> &str {
        self.asked.get(name).map_or("", String::as_str)
    }
}

pub fn entry(entry: &ListedEntry) -> Value {
    context! { subject => entry.subject(), ..Value::from(Serde(entry)) }
}
