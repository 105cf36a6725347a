//! The server: its routes, and what they share.

mod api;
mod dashboard;
mod files;
pub mod guard;
mod metrics;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde_json::json;

use self::guard::Access;
use super::Shared;
use crate::model::exit::UsageError;
use crate::store::Store;
use crate::store::history::PastRun;

struct Server {
    shared: Arc<Shared>,
    access: Access,
    pages: minijinja::Environment<'static>,
}

type App = axum::extract::State<Arc<Server>>;

/// Serves on the current runtime until that ends.
pub(super) fn spawn(
    listener: std::net::TcpListener,
    shared: Arc<Shared>,
    access: Access,
) -> anyhow::Result<()> {
    let server = Arc::new(Server { shared, access, pages: dashboard::pages() });
    let api = Router::new()
        .route("/status", get(api::status))
        .route("/backends", get(api::backends))
        .route("/runs", get(api::runs).post(api::start_run))
        .route("/runs/{id}", get(api::run))
        .route("/runs/{id}/cancel", post(api::cancel_run))
        .route("/runs/{id}/files/{*path}", get(files::file))
        .route("/jobs", get(api::jobs))
        .route("/jobs/{id}", get(api::job))
        .route("/jobs/{id}/cancel", post(api::cancel_job))
        .route("/quarantine", get(api::quarantine).post(api::add_quarantine))
        .route("/quarantine/release", post(api::release))
        .route("/quarantine/recheck", post(api::recheck))
        .route("/events", get(api::events))
        .fallback(async || Refusal::not_found("there is no such route"));
    let routes = dashboard::routes()
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(metrics::metrics))
        .route("/runs/{id}/rows", get(files::rows))
        .route("/runs/{id}/files/{*path}", get(files::file))
        .nest("/api/v1", api)
        .layer(DefaultBodyLimit::max(guard::MAX_BODY))
        .layer(middleware::from_fn_with_state(Arc::clone(&server), guard::check))
        .with_state(server);
    listener.set_nonblocking(true)?;
    tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).into_future());
    Ok(())
}

/// An answer that is not the one asked for.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Refusal(StatusCode, String);

impl Refusal {
    fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| {
            let status = if error.is::<UsageError>() {
                StatusCode::BAD_REQUEST
            } else {
                StatusCode::INTERNAL_SERVER_ERROR
            };
            Self(status, format!("{error:#}"))
        })
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

/// Does `work` where it may wait for the disk or for GitHub.
async fn blocking<T: Send + 'static>(
    server: &Arc<Server>,
    work: impl FnOnce(&Server) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    let server = Arc::clone(server);
    Ok(tokio::task::spawn_blocking(move || work(&server)).await.map_err(anyhow::Error::from)??)
}

fn find_run(store: &Store, id: &str) -> anyhow::Result<PastRun> {
    let missing =
        || Refusal::not_found(format!("there is no finished run `{id}`; old ones are cleaned away"));
    Ok(store.past_run(id)?.ok_or_else(missing)?)
}
