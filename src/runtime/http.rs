//! Downloads that retry and resume. Proxies and certificates are the host's.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderName, IF_RANGE, LAST_MODIFIED, RANGE, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::cache::PARTIAL;
use super::manifest::sha256_of;
use super::{Bar, Installer, POLL};
use crate::model::text::short_hash;

/// Tries in a row that bring nothing new.
const TRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DOWNLOAD: u64 = 32 << 30;
const MAX_REPLY: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the server answered {status}{}", self.mend())]
pub struct Refused {
    pub status: StatusCode,
    retry_after: Option<Duration>,
}

impl Refused {
    fn mend(&self) -> &'static str {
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
struct Whole {
    validator: Option<String>,
    length: Option<u64>,
}

pub struct Http<'a> {
    installer: &'a Installer<'a>,
    client: Client,
    runtime: tokio::runtime::Runtime,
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

fn is_distrust(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.to_string().contains("invalid peer certificate"))
}

/// How long to wait before another try, where one could help.
fn pause_after(error: &anyhow::Error, failures: u32) -> Option<Duration> {
    let usual = FIRST_PAUSE * 2_u32.pow(failures.saturating_sub(1));
    if let Some(Refused { status, retry_after }) = error.downcast_ref() {
        let passing = status.is_server_error() || [408, 416, 429].contains(&status.as_u16());
        let pause = retry_after.unwrap_or(usual);
        return ((passing || retry_after.is_some()) && pause <= LONGEST_PAUSE).then_some(pause);
    }
    let network = error.downcast_ref::<reqwest::Error>()?;
    let lasting = network.is_builder() || network.is_redirect() || is_distrust(error);
    (!lasting).then_some(usual)
}

impl<'a> Http<'a> {
    pub fn new(installer: &'a Installer<'a>) -> Result<Self> {
        // An error only says that a provider is installed already.
        #[allow(deprecated, reason = "ring is the provider that this crate is built with")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .user_agent(concat!("ci-orch/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT)
            .build()
            .context("cannot set up downloads; install ca-certificates, or set SSL_CERT_FILE")?;
        Ok(Self {
            installer,
            client,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }

    fn wait<T>(&self, work: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        self.runtime.block_on(async {
            let mut work = pin!(work);
            loop {
                self.installer.go_on()?;
                if let Ok(result) = tokio::time::timeout(POLL, &mut work).await {
                    return Ok(result.map_err(reqwest::Error::without_url)?);
                }
            }
        })
    }

    fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = self.wait(async { request.send().await })?;
        let retry_after =
            header(&response, RETRY_AFTER).and_then(|text| text.parse().ok()).map(Duration::from_secs);
        ensure!(response.status().is_success(), Refused { status: response.status(), retry_after });
        Ok(response)
    }

    /// Repeats `attempt` for as long as `progress` grows, and a few times more.
    fn persist<T>(&self, progress: impl Fn() -> u64, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let (mut best, mut failures) = (progress(), 0);
        loop {
            let error = match attempt() {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            failures = if progress() > best { 1 } else { failures + 1 };
            best = best.max(progress());
            match pause_after(&error, failures) {
                Some(pause) if failures < TRIES => self.installer.pause(pause)?,
                Some(_) => return Err(error.context(format!("gave up after {TRIES} tries"))),
                None if is_distrust(&error) => {
                    return Err(error.context(
                        "the server is not trusted; add its authority to the host's, or set SSL_CERT_FILE",
                    ));
                }
                None => return Err(error),
            }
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
        self.persist(|| 0, attempt).with_context(|| format!("cannot get {}", shown(url)))
    }

    /// Downloads `url` to `to`. What an earlier run left is resumed, if it can be told to be the same file.
    pub fn download(&self, url: &str, expected: Option<&str>, to: &Path, what: &str) -> Result<()> {
        let (installer, key) = (self.installer, short_hash([url]));
        let _lock = installer.lock(&key, super::cache::Hold::Alone, &format!("downloads {what}"))?;
        let part: PathBuf = installer.cache.area(PARTIAL)?.join(&key);
        let size = || fs::metadata(&part).map_or(0, |meta| meta.len());
        let mut whole: Whole = installer.cache.load(PARTIAL, &key).unwrap_or_default();
        let bar = installer.bar(format!("downloading {what}"));
        let resumed = size() > 0 && (whole.validator.is_some() || expected.is_some());
        let mut fetch = |resume: bool| {
            File::options().create(true).write(true).truncate(!resume).open(&part)?;
            self.persist(size, || self.append(url, &key, &mut whole, &bar))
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
    fn append(&self, url: &str, key: &str, whole: &mut Whole, bar: &Bar<'_>) -> Result<()> {
        let cache = &self.installer.cache;
        let mut file = File::options().append(true).open(cache.path(PARTIAL, key))?;
        let mut done = file.metadata()?.len();
        let mut request = self.client.get(url);
        if done > 0 {
            request = request.header(RANGE, format!("bytes={done}-"));
            request = whole.validator.iter().fold(request, |request, value| request.header(IF_RANGE, value));
        }
        let mut response = match self.send(request) {
            Err(error) if matches!(error.downcast_ref(), Some(Refused { status, .. }) if *status == 416) => {
                file.set_len(0)?;
                return Err(error);
            }
            other => other?,
        };
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let range = header(&response, CONTENT_RANGE).unwrap_or_default();
            let follows = range.starts_with(&format!("bytes {done}-"))
                && whole.length.is_none_or(|length| range.ends_with(&format!("/{length}")));
            if !follows {
                file.set_len(0)?;
                return Err(anyhow!(Refused {
                    status: StatusCode::RANGE_NOT_SATISFIABLE,
                    retry_after: None
                }));
            }
        } else {
            file.set_len(0)?;
            done = 0;
            let strong = header(&response, ETAG).filter(|tag| !tag.starts_with("W/"));
            let validator = strong.or(header(&response, LAST_MODIFIED)).map(str::to_owned);
            *whole = Whole { validator, length: response.content_length() };
            cache.save(PARTIAL, key, whole)?;
        }
        let cut = |done| format!("it was cut short after {done} bytes");
        while let Some(chunk) = self.wait(response.chunk()).with_context(|| cut(done))? {
            done += chunk.len() as u64;
            ensure!(whole.length.unwrap_or(0).max(done) <= MAX_DOWNLOAD, "it is past the limit of 32 GiB");
            file.write_all(&chunk).context("cannot write to the cache")?;
            bar.show(done, whole.length);
        }
        ensure!(whole.length.is_none_or(|length| length == done), cut(done));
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
