//! The files and results of one run.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tokio::io::AsyncReadExt;

use super::error::HttpError;
use super::server::{App, blocking, find_run};
use crate::report::html::rows;
use crate::store::reports;

/// A file that a report can point to. Nothing else is served, so no core leaves the host.
pub async fn file(
    State(server): App,
    Path((id, path)): Path<(String, String)>,
) -> Result<Response, HttpError> {
    let missing = || HttpError::not_found("the run has no such file");
    // Even the report gets an origin of its own, far from the token.
    let (kind, policy) = match path.rsplit('.').next() {
        _ if path == "report.html" => ("text/html; charset=utf-8", "sandbox allow-scripts"),
        _ if path == "report.json" => ("application/json", "sandbox"),
        Some("txt" | "log" | "md" | "xml") => ("text/plain; charset=utf-8", "sandbox"),
        _ => return Err(missing()),
    };
    let found = blocking(&server, move |server| {
        Ok(reports::locate(&find_run(&server.daemon.project().store()?, &id)?.out, &path))
    });
    let file = tokio::fs::File::open(found.await?.ok_or_else(missing)?).await.map_err(|_| missing())?;
    let chunks = futures_util::stream::try_unfold(file, async |mut file| {
        let mut chunk = Vec::with_capacity(64 << 10);
        std::io::Result::Ok((file.read_buf(&mut chunk).await? > 0).then_some((chunk, file)))
    });
    let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, policy)];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

/// What the table of all tests shows.
pub async fn rows(State(server): App, Path(id): Path<String>) -> Result<Response, HttpError> {
    let json = blocking(&server, move |server| {
        let store = server.daemon.project().store()?;
        let run = find_run(&store, &id)?;
        let mut json = Vec::new();
        let mut rows = rows::Writer::new(&mut json, run.totals().total())?;
        store.each_result(run.key, |test| Ok(rows.add(&test)?))?;
        rows.finish()?;
        Ok(json)
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], json.await?).into_response())
}
