//! Calls to a realm's admin API as hostmark's service account, and the cure for each refusal.

use std::{fmt::Display, time::Duration};

use bytes::Bytes;
use http::{Method, Response, StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;

use super::{ABILITIES, Config};
use crate::idp::{
    Error, Fingerprint,
    http::{Https, read_credential},
};

pub const NEEDS_ROLE: &str = "an administrator must give the service account of the provider's \
                              clientID the role manage-clients of realm-management";
const NEEDS_CREDENTIAL: &str = "hostmark's own credential has expired, was revoked or is wrong, so \
                                an administrator must check the provider's clientID and \
                                clientSecretFile, and that the client has a service account";
const NEEDS_REALM: &str = "an administrator must check the provider's url and realm";

/// Encodes text as one segment of a path, or one value of a query or form.
pub fn encoded(text: &str) -> impl Display {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

pub struct Session {
    pub config: Config,
    https: Https,
    token: Mutex<Option<Token>>,
}

#[derive(Clone)]
struct Token {
    value: SecretString,
    /// The credential that it was issued for. A new one in the file takes effect at once.
    credential: Fingerprint,
    use_until: Instant,
}

impl Session {
    /// Fails early if the credential or the CAs cannot be read.
    pub fn new(config: Config) -> anyhow::Result<Self> {
        read_credential(&config.client_secret_file)?;
        let https = Https::new(ABILITIES.product, config.ca_file.clone())?;
        Ok(Self { config, https, token: Mutex::default() })
    }

    pub fn wait_left(&self) -> Duration {
        self.https.wait_left()
    }

    /// Returns the issuer that the realm's discovery document names.
    pub async fn issuer(&self) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
        }
        let url = format!("{}/.well-known/openid-configuration", self.config.realm_url(""));
        let response = accepted(self.https.call(|client| client.get(url)).await?, |_| None)?;
        Ok(self.https.decode::<Discovery>(&response)?.issuer)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.https.decode(&self.send(Method::GET, path, None).await?)
    }

    /// Makes one call. `path` follows the realm's URL in the admin API.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Bytes>, Error> {
        let url = format!("{}{path}", self.config.realm_url("/admin"));
        let mut response = self.send_once(&method, &url, body).await?;
        // The token may have been revoked, or may be from before hostmark got its role.
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            self.token.lock().take();
            response = self.send_once(&method, &url, body).await?;
        }
        accepted(response, |status| match status {
            StatusCode::UNAUTHORIZED => Some(NEEDS_CREDENTIAL),
            StatusCode::FORBIDDEN => Some(NEEDS_ROLE),
            _ => None,
        })
    }

    async fn send_once(
        &self,
        method: &Method,
        url: &str,
        body: Option<&Value>,
    ) -> Result<Response<Bytes>, Error> {
        let token = self.token().await?;
        let request = |client: reqwest::Client| {
            let request = client.request(method.clone(), url).bearer_auth(token.expose_secret());
            if let Some(body) = body { request.json(body) } else { request }
        };
        self.https.call(request).await
    }

    async fn token(&self) -> Result<SecretString, Error> {
        #[derive(Deserialize)]
        struct Issued {
            access_token: SecretString,
            expires_in: u32,
        }
        let secret = read_credential(&self.config.client_secret_file)
            .map_err(|error| self.https.no_usable_answer(error))?;
        let (credential, now) = (Fingerprint::of(secret.expose_secret()), Instant::now());
        let held = self.token.lock().clone();
        if let Some(token) = held.filter(|it| it.credential == credential && now < it.use_until) {
            return Ok(token.value);
        }

        let url = format!("{}/protocol/openid-connect/token", self.config.realm_url(""));
        let form = format!(
            "grant_type=client_credentials&client_id={}&client_secret={}",
            encoded(&self.config.client_id),
            encoded(secret.expose_secret())
        );
        let request = |client: reqwest::Client| {
            client.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
        };
        let response = accepted(self.https.call(request).await?, |status| match status {
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => Some(NEEDS_CREDENTIAL),
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => Some(NEEDS_REALM),
            _ => None,
        })?;
        let Issued { access_token: value, expires_in } = self.https.decode(&response)?;
        let use_until = now + Duration::from_secs(expires_in.into()) / 2;
        *self.token.lock() = Some(Token { value: value.clone(), credential, use_until });
        Ok(value)
    }
}

/// Turns any answer but a success into an error, with the cure that `cure` knows for its status. A
/// proxy in front of Keycloak sends HTML, for which the status's phrase stands in.
fn accepted(
    response: Response<Bytes>,
    cure: impl FnOnce(StatusCode) -> Option<&'static str>,
) -> Result<Response<Bytes>, Error> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let text = |key: &str| body.get(key)?.as_str();
    // This description fits any fault, and hides the error that names it.
    let description = text("error_description").filter(|it| !it.starts_with("For more on this"));
    let cause =
        text("errorMessage").or(description).or(text("error")).or(status.canonical_reason());
    let cause = cause.unwrap_or_default().trim_end_matches('.');
    let cure = cure(status).map(|cure| format!("; {cure}")).unwrap_or_default();
    let message = format!("{cause:.500}{cure}");
    Err(Error::Refused { product: ABILITIES.product, code: status.as_u16(), message })
}
