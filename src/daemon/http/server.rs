//! What every route is given.

use std::sync::Arc;

use super::access::Access;
use super::error::HttpError;
use crate::daemon::context::DaemonContext;
use crate::store::Store;
use crate::store::history::PastRun;

pub struct Server {
    pub daemon: Arc<DaemonContext>,
    pub access: Access,
    pub pages: minijinja::Environment<'static>,
}

pub type App = axum::extract::State<Arc<Server>>;

/// Does `work` where it may wait for the disk or for GitHub.
pub async fn blocking<T: Send + 'static>(
    server: &Arc<Server>,
    work: impl FnOnce(&Server) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, HttpError> {
    let server = Arc::clone(server);
    Ok(tokio::task::spawn_blocking(move || work(&server)).await.map_err(anyhow::Error::from)??)
}

pub fn find_run(store: &Store, id: &str) -> anyhow::Result<PastRun> {
    let missing =
        || HttpError::not_found(format!("there is no finished run `{id}`; old ones are cleaned away"));
    Ok(store.past_run(id)?.ok_or_else(missing)?)
}
