//! What every HTTP client shares: TLS, waiting that can be cancelled, and when to try again.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Method, StatusCode};
use tokio::runtime::{Handle, Runtime};

use super::{Cancel, Cancelled};

pub const USER_AGENT: &str = concat!("ci-orch/", env!("CARGO_PKG_VERSION"));
/// A server that asks for a longer wait is not asked again.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A client with the host's proxies and certificates.
pub fn client_builder() -> reqwest::ClientBuilder {
    // An error only says that a provider is installed already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().user_agent(USER_AGENT)
}

/// Runs requests for a caller that is not async.
pub struct RequestRunner {
    pub handle: Handle,
    /// Taken when dropped.
    runtime: Option<Runtime>,
    cancel: Cancel,
}

impl RequestRunner {
    pub fn new(cancel: &Cancel) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime), cancel: cancel.clone() })
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T, Cancelled> {
        self.runtime.as_ref().ok_or(Cancelled)?.block_on(async {
            let mut work = pin!(work);
            loop {
                self.cancel.check()?;
                if let Ok(result) = tokio::time::timeout(Duration::from_millis(50), &mut work).await {
                    return Ok(result);
                }
            }
        })
    }
}

impl Drop for RequestRunner {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup that hangs.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Whether the same request may get a better answer later.
pub fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status)
}

pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok().map(Duration::from_secs)
}

pub struct RetryPolicy {
    /// Counts the first one.
    pub tries: u32,
    /// Doubles with each failure.
    pub first_pause: Duration,
}

impl RetryPolicy {
    /// The wait before the next try, after so many transient `failures` in a row. `None` to give up.
    ///
    /// A POST is never repeated: the server may have carried it out before it failed.
    pub fn pause(&self, method: &Method, failures: u32, retry_after: Option<Duration>) -> Option<Duration> {
        let usual = self.first_pause.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        let pause = retry_after.unwrap_or(usual.min(LONGEST_PAUSE));
        (method != Method::POST && failures < self.tries && pause <= LONGEST_PAUSE).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_until_the_tries_are_used_and_a_post_gets_none() {
        let policy = RetryPolicy { tries: 3, first_pause: Duration::from_secs(1) };
        for (method, failures, asked, expected) in [
            (Method::GET, 1, None, Some(1)),
            (Method::PATCH, 2, None, Some(2)),
            (Method::GET, 3, None, None),
            (Method::GET, 1, Some(7), Some(7)),
            (Method::GET, 1, Some(61), None),
            (Method::POST, 1, None, None),
            (Method::POST, 1, Some(1), None),
        ] {
            let pause = policy.pause(&method, failures, asked.map(Duration::from_secs));
            assert_eq!(pause, expected.map(Duration::from_secs), "{method} {failures} {asked:?}");
        }
    }
}
