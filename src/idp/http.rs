//! HTTPS calls to a provider, with a deadline, a limit on the answer, and respect for `Retry-After`.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode, header::RETRY_AFTER};
use http_body_util::{BodyExt, Limited};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use super::Error;
use crate::input::decode_text;

const DEADLINE: Duration = Duration::from_secs(15);
const MAX_BODY_BYTES: usize = 32 << 20;
/// A listing that has more pages is taken for one that never ends.
pub const MAX_PAGES: usize = 1000;
/// How long to wait after a 429 that has no usable `Retry-After`.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_mins(1);
/// The shortest and the longest wait, whatever `Retry-After` says.
const MIN_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);

/// The way to one server. Once it is asked to wait, it fails every call until the wait is over.
pub struct Https {
    product: &'static str,
    /// The CAs to trust in place of the system's.
    ca_file: Option<PathBuf>,
    rate_limited_until: Mutex<Instant>,
}

impl Https {
    /// Fails early if the CAs cannot be read.
    pub fn new(product: &'static str, ca_file: Option<PathBuf>) -> anyhow::Result<Self> {
        let https = Self { product, ca_file, rate_limited_until: Mutex::new(Instant::now()) };
        https.read_tls_config()?;
        Ok(https)
    }

    pub fn wait_left(&self) -> Duration {
        self.rate_limited_until.lock().saturating_duration_since(Instant::now())
    }

    /// Makes one call, and returns its answer unless that is a redirect or a 429.
    pub async fn call(
        &self,
        request: impl FnOnce(reqwest::Client) -> RequestBuilder,
    ) -> Result<Response<Bytes>, Error> {
        let product = self.product;
        if !self.wait_left().is_zero() {
            return Err(Error::RateLimited(product));
        }
        let response = match timeout(DEADLINE, self.send(request)).await {
            Ok(Ok(response)) => response,
            // The outer errors only say that a request failed, and the innermost says why.
            Ok(Err(error)) => return Err(self.no_usable_answer(error.root_cause())),
            Err(_) => return Err(self.no_usable_answer("no answer in time")),
        };
        if let Some(wait) = wait_asked(response.status(), response.headers(), Timestamp::now()) {
            let mut until = self.rate_limited_until.lock();
            *until = (Instant::now() + wait).max(*until);
        }
        match response.status() {
            StatusCode::TOO_MANY_REQUESTS => Err(Error::RateLimited(product)),
            status if status.is_redirection() => {
                let message = "a redirect, which is never followed with the token; correct the \
                               provider's url";
                Err(Error::Refused { product, code: status.as_u16(), message: message.to_owned() })
            }
            _ => Ok(response),
        }
    }

    /// Decodes a JSON body. The decoder's error is dropped because it could quote a secret.
    pub fn decode<T: DeserializeOwned>(&self, response: &Response<Bytes>) -> Result<T, Error> {
        serde_json::from_slice(response.body())
            .map_err(|_| self.no_usable_answer("it is not what its API sends"))
    }

    pub fn no_usable_answer(&self, cause: impl std::fmt::Display) -> Error {
        Error::NoUsableAnswer(self.product, cause.to_string())
    }

    /// Sends a request and reads its answer. Calls are rare, so each reads the CAs afresh, and
    /// rotating them needs no restart. reqwest follows `HTTPS_PROXY` and `NO_PROXY`.
    async fn send(
        &self,
        request: impl FnOnce(reqwest::Client) -> RequestBuilder,
    ) -> anyhow::Result<Response<Bytes>> {
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(self.read_tls_config()?)
            .https_only(true)
            // A redirect would carry an administrator's token to wherever it points.
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let response = request(client).send().await?;
        let (head, body) = Response::<reqwest::Body>::from(response).into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
        Ok(Response::from_parts(head, body.map_err(anyhow::Error::from_boxed)?.to_bytes()))
    }

    fn read_tls_config(&self) -> anyhow::Result<ClientConfig> {
        let certificates = match &self.ca_file {
            Some(path) => CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        ensure!(!roots.is_empty(), "there is no CA to trust; set caFile to a PEM file");
        let builder = ClientConfig::builder_with_provider(hostmark_certs::provider())
            .with_safe_default_protocol_versions()?;
        Ok(builder.with_root_certificates(roots).with_no_client_auth())
    }
}

/// Reads a token or a secret of hostmark's own, without the white space around it.
pub fn read_credential(path: &Path) -> anyhow::Result<SecretString> {
    let bytes =
        fs::read(path).map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
    Ok(decode_text(&bytes).trim().into())
}

/// Returns how long an answer asks hostmark to make no call. `Retry-After` is in seconds or a date.
fn wait_asked(status: StatusCode, headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let asked = headers.get(RETRY_AFTER).and_then(|value| {
        let text = value.to_str().ok()?;
        text.parse().map(Duration::from_secs).ok().or_else(|| {
            let date = DateTimeParser::new().parse_timestamp(text).ok()?;
            Some(date.duration_since(now).try_into().unwrap_or_default())
        })
    });
    let wait = match status {
        StatusCode::TOO_MANY_REQUESTS => asked.unwrap_or(DEFAULT_RETRY_AFTER),
        status if status.is_server_error() => asked?,
        _ => return None,
    };
    Some(wait.clamp(MIN_RETRY_AFTER, MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    #[test]
    fn retry_after_is_honoured_within_bounds() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        for (code, header, seconds) in [
            (429, "7", Some(7)),
            (429, "0", Some(1)),
            (429, "99999999999", Some(3600)),
            (429, "soon", Some(60)),
            (429, "Thu, 01 Jan 2026 00:00:30 GMT", Some(30)),
            (429, "Wed, 31 Dec 2025 00:00:00 GMT", Some(1)),
            (503, "7", Some(7)),
            (503, "soon", None),
            (200, "7", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, HeaderValue::from_static(header))]);
            let wait = wait_asked(StatusCode::from_u16(code).unwrap(), &headers, now);
            assert_eq!(wait, seconds.map(Duration::from_secs), "{code} {header}");
        }
    }
}
