//! Downloads that retry and resume. Proxies and certificates are the host's.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderName, IF_RANGE, LAST_MODIFIED, RANGE};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::cache::PARTIAL;
use super::installer::{Installer, TransferBar};
use super::manifest::sha256_of;
use crate::model::text::{short_hash, span};
use crate::sys::LockMode;
use crate::sys::http::{RequestRunner, RetryPolicy, client_builder, is_transient, retry_after};

/// Only tries in a row that bring nothing new are counted.
const RETRIES: RetryPolicy = RetryPolicy { tries: 5, first_pause: Duration::from_millis(250) };
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DOWNLOAD: u64 = 32 << 30;
const MAX_REPLY: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the server answered {status}{}", self.hint())]
pub struct StatusError {
    pub status: StatusCode,
    retry_after: Option<Duration>,
}

impl StatusError {
    fn hint(&self) -> &'static str {
        match self.status.as_u16() {
            401 | 403 => "; it needs a login, or this host is over a rate limit",
            404 | 410 => "; check the pin's `url` and version",
            407 => "; check the login in HTTPS_PROXY",
            _ => "",
        }
    }
}

/// What a partial download is part of.
#[derive(Default, Serialize, Deserialize)]
struct RemoteFile {
    validator: Option<String>,
    length: Option<u64>,
}

pub struct Downloader<'a> {
    installer: &'a Installer<'a>,
    client: Client,
    runner: RequestRunner,
    /// Sent with downloads. A redirect to another server drops it.
    token: Option<String>,
}

/// A URL without its login and query, which may be secret.
pub fn shown(url: &str) -> String {
    let url = url.split('?').next().unwrap_or_default();
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let login = rest.split('/').next().and_then(|host| host.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[login..])
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn is_untrusted(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.to_string().contains("invalid peer certificate"))
}

fn is_worth_retrying(error: &anyhow::Error) -> bool {
    match (error.downcast_ref(), error.downcast_ref::<reqwest::Error>()) {
        // After a 416 the download starts from its first byte.
        (Some(StatusError { status, retry_after }), _) => {
            is_transient(*status) || *status == 416 || retry_after.is_some()
        }
        (None, network) => network.is_some_and(|network| !network.is_builder() && !network.is_redirect()),
    }
}

impl<'a> Downloader<'a> {
    pub fn new(installer: &'a Installer<'a>) -> Result<Self> {
        let client = client_builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT)
            .build()
            .context("cannot set up downloads; install ca-certificates, or set SSL_CERT_FILE")?;
        Ok(Self { installer, client, runner: RequestRunner::new(installer.cancel)?, token: None })
    }

    pub fn with_token(self, token: Option<String>) -> Self {
        Self { token, ..self }
    }

    fn wait<T>(&self, work: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        Ok(self.runner.wait(work)?.map_err(reqwest::Error::without_url)?)
    }

    fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = self.wait(async { request.send().await })?;
        tracing::debug!("GET {}: {}", shown(response.url().as_str()), response.status());
        let retry_after = retry_after(response.headers());
        ensure!(response.status().is_success(), StatusError { status: response.status(), retry_after });
        Ok(response)
    }

    /// Repeats `attempt` for as long as `progress` grows, and a few times more.
    fn retry<T>(&self, progress: impl Fn() -> u64, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let (mut best, mut failures) = (progress(), 0);
        loop {
            let error = match attempt() {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            failures = if progress() > best { 1 } else { failures + 1 };
            best = best.max(progress());
            if is_untrusted(&error) {
                return Err(error.context(
                    "the server is not trusted; add its authority to the host's, or set SSL_CERT_FILE",
                ));
            }
            let asked = error.downcast_ref::<StatusError>().and_then(|refused| refused.retry_after);
            let Some(pause) =
                RETRIES.pause(&Method::GET, failures, asked).filter(|_| is_worth_retrying(&error))
            else {
                return Err(if failures > 1 {
                    error.context(format!("gave up after {failures} tries"))
                } else {
                    error
                });
            };
            tracing::debug!("{error:#}; trying again in {}", span(pause));
            self.installer.cancel.sleep(pause)?;
        }
    }

    /// A small reply, whole.
    pub fn get(&self, url: &str, token: Option<&str>) -> Result<Vec<u8>> {
        let attempt = || {
            let request = self.client.get(url);
            let mut response = self.send(token.into_iter().fold(request, RequestBuilder::bearer_auth))?;
            let mut body = Vec::new();
            while let Some(chunk) = self.wait(response.chunk())? {
                body.extend_from_slice(&chunk);
                ensure!(body.len() <= MAX_REPLY, "the reply is past the limit of 16 MiB");
            }
            Ok(body)
        };
        self.retry(|| 0, attempt).with_context(|| format!("cannot get {}", shown(url)))
    }

    /// Downloads `url` to `to`. What an earlier run left is resumed, if it can be told to be the same file.
    pub fn download(&self, url: &str, expected: Option<&str>, to: &Path, what: &str) -> Result<()> {
        let (installer, key) = (self.installer, short_hash([url]));
        let _lock = installer.lock(&key, LockMode::Exclusive, &format!("downloads {what}"))?;
        let part: PathBuf = installer.cache.area(PARTIAL)?.join(&key);
        let size = || fs::metadata(&part).map_or(0, |meta| meta.len());
        let mut remote: RemoteFile = installer.cache.load(PARTIAL, &key).unwrap_or_default();
        let bar = installer.bar(format!("downloading {what}"));
        let resumed = size() > 0 && (remote.validator.is_some() || expected.is_some());
        let mut fetch = |resume: bool| {
            File::options().create(true).write(true).truncate(!resume).open(&part)?;
            self.retry(size, || self.append(url, &key, &mut remote, &bar))
                .with_context(|| format!("cannot download {}", shown(url)))
        };
        fetch(resumed)?;
        if resumed && expected.is_some() && expected != Some(&sha256_of(&part)?) {
            fetch(false)?;
        }
        installer.cache.forget(PARTIAL, &key);
        Ok(fs::rename(&part, to)?)
    }

    /// One try at the rest of a file.
    fn append(&self, url: &str, key: &str, remote: &mut RemoteFile, bar: &TransferBar<'_>) -> Result<()> {
        let cache = &self.installer.cache;
        let mut file = File::options().append(true).open(cache.path(PARTIAL, key))?;
        let mut done = file.metadata()?.len();
        let mut request = self.token.iter().fold(self.client.get(url), RequestBuilder::bearer_auth);
        if done > 0 {
            request = request.header(RANGE, format!("bytes={done}-"));
            request = remote.validator.iter().fold(request, |request, value| request.header(IF_RANGE, value));
        }
        let mut response = match self.send(request) {
            Err(error) if matches!(error.downcast_ref(), Some(StatusError { status, .. }) if *status == 416) =>
            {
                file.set_len(0)?;
                return Err(error);
            }
            other => other?,
        };
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let range = header(&response, CONTENT_RANGE).unwrap_or_default();
            let follows = range.starts_with(&format!("bytes {done}-"))
                && remote.length.is_none_or(|length| range.ends_with(&format!("/{length}")));
            if !follows {
                file.set_len(0)?;
                return Err(anyhow!(StatusError {
                    status: StatusCode::RANGE_NOT_SATISFIABLE,
                    retry_after: None
                }));
            }
        } else {
            file.set_len(0)?;
            done = 0;
            let strong = header(&response, ETAG).filter(|tag| !tag.starts_with("W/"));
            let validator = strong.or(header(&response, LAST_MODIFIED)).map(str::to_owned);
            *remote = RemoteFile { validator, length: response.content_length() };
            cache.save(PARTIAL, key, remote)?;
        }
        let cut = |done| format!("it was cut short after {done} bytes");
        while let Some(chunk) = self.wait(response.chunk()).with_context(|| cut(done))? {
            done += chunk.len() as u64;
            ensure!(remote.length.unwrap_or(0).max(done) <= MAX_DOWNLOAD, "it is past the limit of 32 GiB");
            file.write_all(&chunk).context("cannot write to the cache")?;
            bar.show(done, remote.length);
        }
        ensure!(remote.length.is_none_or(|length| length == done), cut(done));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shown_url_holds_no_secret() {
        assert_eq!(shown("https://me:p@ss@example.com/a@1.tgz?sig=x"), "https://example.com/a@1.tgz");
        assert_eq!(shown("vendor/a.tgz"), "vendor/a.tgz");
    }
}
