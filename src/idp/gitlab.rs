//! GitLab's instance-wide OAuth applications, through its REST API.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, header::CONTENT_TYPE};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Abilities, Client, Credentials, Error, IdentityProvider, ProviderConfig, Registration,
    http::{Https, MAX_PAGES, read_credential},
};
use crate::input::checked_string;

pub const ABILITIES: Abilities = Abilities {
    product: "GitLab",
    updates: false,
    overlaps: false,
    reads_back: false,
    keeps_records: false,
    limits_scopes: true,
    implicit_scopes: &[],
    manual_deletion: "delete each in the Admin area",
};

/// The `gitlab` section of an identity provider.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// GitLab's https URL, without `/api/v4`.
    url: BaseUrl,
    /// A file with an administrator's access token.
    token_file: PathBuf,
    /// The CAs to trust in place of the system's.
    ca_file: Option<PathBuf>,
}

checked_string!(
    BaseUrl,
    |url| url.parse::<Uri>().is_ok_and(|uri| uri.scheme_str() == Some("https"))
        && !url.contains(['?', '#', '@']),
    "an https URL with no user or query, such as https://gitlab.example.com"
);

impl ProviderConfig for Config {
    fn open(&self) -> anyhow::Result<Arc<dyn IdentityProvider>> {
        self.read_token()?;
        let https = Https::new(ABILITIES.product, self.ca_file.clone())?;
        Ok(Arc::new(GitLab { config: self.clone(), https, deletions: AtomicU64::new(0) }))
    }
}

impl Config {
    fn read_token(&self) -> anyhow::Result<HeaderValue> {
        let mut token = HeaderValue::from_str(read_credential(&self.token_file)?.expose_secret())
            .context("the token is not one line")?;
        token.set_sensitive(true);
        Ok(token)
    }
}

/// An OAuth application, as GitLab lists it.
#[derive(Deserialize)]
struct Application {
    id: u64,
    #[serde(rename = "application_id")]
    client_id: String,
    #[serde(rename = "application_name")]
    name: String,
    /// The redirect URIs, separated by white space.
    callback_url: String,
    confidential: Option<bool>,
    /// The scopes, which older versions of GitLab leave out.
    scopes: Option<Vec<String>>,
}

impl From<Application> for Client {
    fn from(application: Application) -> Self {
        let Application { id, client_id, name, callback_url, confidential, scopes } = application;
        let redirect_uris = callback_url.split_whitespace().map(str::to_owned).collect();
        let id = id.to_string();
        Self { id, client_id, name, redirect_uris, confidential, scopes, ..Self::default() }
    }
}

/// A part of the answer to a create or a renewal, which is the only time that GitLab reveals it.
#[derive(Deserialize)]
struct Revealed {
    secret: SecretString,
}

struct GitLab {
    config: Config,
    https: Https,
    /// Counts the beginning and the end of each deletion.
    deletions: AtomicU64,
}

#[async_trait]
impl IdentityProvider for GitLab {
    fn abilities(&self) -> &'static Abilities {
        &ABILITIES
    }

    async fn check_connection(&self) -> anyhow::Result<()> {
        self.list().await.map(drop).context(
            "it lists no applications; check url, tokenFile and caFile, and HTTPS_PROXY if it is set",
        )
    }

    /// Lists every application. GitLab may ignore `per_page` and send them all at once, so only its
    /// header, and not a full page, means that there are more.
    async fn list(&self) -> Result<Vec<Client>, Error> {
        let mut applications = BTreeMap::new();
        let (mut page, mut previous) = (1, None);
        for _ in 0..MAX_PAGES {
            let deletions = self.deletions.load(Ordering::Relaxed);
            let next = self.read_page(page, &mut applications).await?;
            // A deletion for another client can move an application to the page before, and an
            // application that is missed would be created again.
            if let Some((earlier_page, earlier_deletions)) = previous.replace((page, deletions))
                && earlier_deletions != self.deletions.load(Ordering::Relaxed)
            {
                self.read_page(earlier_page, &mut applications).await?;
            }
            match next {
                Some(next) => page = next,
                None => return Ok(applications.into_values().map(Client::from).collect()),
            }
        }
        Err(self.https.no_usable_answer("its list of applications does not end"))
    }

    async fn create(&self, wanted: &Registration, _: &SecretString) -> Result<Credentials, Error> {
        let body = json!({
            "name": wanted.name,
            "redirect_uri": wanted.redirect_uris.join("\n"),
            "scopes": wanted.scopes.as_deref().unwrap_or_default().join(" "),
            "confidential": wanted.confidential,
        });
        let response = self.call(Method::POST, "", Some(body)).await?;
        let Revealed { secret } = self.https.decode(&response)?;
        Ok(Credentials { client: self.https.decode::<Application>(&response)?.into(), secret })
    }

    /// The old secret is revoked at once. GitLab accepts any id here, even that of a user's own
    /// application, so the client must come from a listing.
    async fn renew(&self, client: &Client, _: &Registration) -> Result<Credentials, Error> {
        let path = format!("/{}/renew-secret", client.id);
        let Revealed { secret } =
            self.https.decode(&self.call(Method::POST, &path, None).await?)?;
        Ok(Credentials { client: client.clone(), secret })
    }

    async fn delete(&self, client: &Client) -> Result<(), Error> {
        self.deletions.fetch_add(1, Ordering::Relaxed);
        let result = self.call(Method::DELETE, &format!("/{}", client.id), None).await;
        self.deletions.fetch_add(1, Ordering::Relaxed);
        result.map(drop)
    }

    fn wait_left(&self) -> Duration {
        self.https.wait_left()
    }
}

impl GitLab {
    /// Adds one page to `applications`, by their ids, and returns the number of the next page.
    async fn read_page(
        &self,
        page: u32,
        applications: &mut BTreeMap<u64, Application>,
    ) -> Result<Option<u32>, Error> {
        let response = self.call(Method::GET, &format!("?per_page=100&page={page}"), None).await?;
        let listed = self.https.decode::<Vec<Application>>(&response)?;
        applications.extend(listed.into_iter().map(|application| (application.id, application)));
        Ok(numeric_header(response.headers(), "x-next-page"))
    }

    /// Makes one call, with the token as its file has it now. `suffix` follows the applications' URL.
    async fn call(
        &self,
        method: Method,
        suffix: &str,
        body: Option<Value>,
    ) -> Result<Response<Bytes>, Error> {
        let token = self.config.read_token().map_err(|error| self.https.no_usable_answer(error))?;
        let url = format!("{}/api/v4/applications{suffix}", self.config.url.trim_end_matches('/'));
        let request = |client: reqwest::Client| {
            let request = client
                .request(method, url)
                .header("private-token", token)
                .header(CONTENT_TYPE, "application/json");
            if let Some(body) = body { request.json(&body) } else { request }
        };
        let response = self.https.call(request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (product, code) = (ABILITIES.product, response.status().as_u16());
        Err(Error::Refused { product, code, message: refusal(&response) })
    }
}

fn numeric_header(headers: &HeaderMap, name: &str) -> Option<u32> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

/// Returns the reason for a refusal, and its cure if the token is at fault. GitLab has three shapes
/// of error, and a proxy in front of it sends HTML, for which the status's phrase stands in.
fn refusal(response: &Response<Bytes>) -> String {
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let error = ["error_description", "message", "error"].into_iter().find_map(|key| body.get(key));
    let message = match error {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Object(fields)) => validation_errors(fields),
        _ => response.status().canonical_reason().unwrap_or_default().to_owned(),
    };
    let cure = match response.status() {
        StatusCode::UNAUTHORIZED => {
            "the token has expired, was revoked or is wrong, so an administrator must put a new \
             one in the provider's tokenFile"
        }
        StatusCode::FORBIDDEN => {
            "the token must be an administrator's and have the scope api, and also admin_mode if \
             Admin Mode is on"
        }
        _ => return format!("{message:.500}"),
    };
    format!("{:.500}; {cure}", message.trim_end_matches('.'))
}

/// Turns errors such as `{"name": ["is too long"]}` into text such as `name is too long`.
fn validation_errors(fields: &Map<String, Value>) -> String {
    let mut sentences = Vec::new();
    for (field, errors) in fields {
        let Some(errors) = errors.as_array() else { continue };
        for error in errors.iter().filter_map(Value::as_str) {
            sentences.push(format!("{field} {error}"));
        }
    }
    sentences.join(" ")
}
