//! The clients of one Keycloak realm, through its admin API.
//!
//! [`session`] makes the calls, [`representation`] translates clients, and [`mark`] tells hostmark's
//! clients from those that only look like them.

mod mark;
mod representation;
mod session;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use http::Method;
use parking_lot::Mutex;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use self::{
    mark::{ClientScope, MarkKey, SCOPE},
    representation::{BASIC, REPLACES, REQUEST, Representation},
    session::{NEEDS_ROLE, Session, encoded},
};
use super::{
    Abilities, Client, Credentials, Error, Fingerprint, IdentityProvider, ProviderConfig,
    Registration, http::MAX_PAGES, random_secret,
};
use crate::input::checked_string;

pub const ABILITIES: Abilities = Abilities {
    product: "Keycloak",
    updates: true,
    overlaps: true,
    reads_back: true,
    keeps_records: true,
    limits_scopes: true,
    implicit_scopes: &["openid", BASIC],
    manual_deletion: "delete each in the admin console",
};

const PAGE: usize = 100;

/// The `keycloak` section of an identity provider.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The https URL at which the controller reaches Keycloak, without `/realms`.
    url: Url,
    /// The realm of the apps' clients, and of hostmark's own.
    realm: Identifier,
    /// hostmark's own client, whose service account manages the others.
    #[serde(rename = "clientID")]
    client_id: Identifier,
    /// A file with that client's secret.
    client_secret_file: PathBuf,
    /// The CAs to trust in place of the system's.
    ca_file: Option<PathBuf>,
    /// The realm's issuer, if browsers reach Keycloak under another URL than hostmark does. The
    /// default is `<url>/realms/<realm>`.
    #[serde(rename = "issuerURL")]
    issuer_url: Option<Url>,
}

checked_string!(
    Url,
    hostmark_webhook::names::is_issuer_url,
    "an https URL with no user, query or fragment, such as https://sso.example.com"
);
checked_string!(
    Identifier,
    |text| !matches!(text.trim(), "" | "." | ".."),
    "the name as Keycloak shows it"
);

impl ProviderConfig for Config {
    fn open(&self) -> anyhow::Result<Arc<dyn IdentityProvider>> {
        Ok(Arc::new(Keycloak { session: Session::new(self.clone())?, key: Mutex::default() }))
    }

    fn issuer_url(&self) -> Option<String> {
        Some(self.issuer())
    }
}

impl Config {
    /// Returns the realm's URL, with `prefix` before `/realms`.
    fn realm_url(&self, prefix: &str) -> String {
        format!("{}{prefix}/realms/{}", self.url.trim_end_matches('/'), encoded(&self.realm))
    }

    fn issuer(&self) -> String {
        self.issuer_url.as_deref().map_or_else(|| self.realm_url(""), str::to_owned)
    }
}

struct Keycloak {
    session: Session,
    /// The realm's key, as it was last read.
    key: Mutex<Option<MarkKey>>,
}

#[async_trait]
impl IdentityProvider for Keycloak {
    fn abilities(&self) -> &'static Abilities {
        &ABILITIES
    }

    async fn check_connection(&self) -> anyhow::Result<()> {
        self.check_role().await.context(
            "it lets hostmark manage no clients; check url, realm, clientID, clientSecretFile and \
             caFile, and HTTPS_PROXY if it is set",
        )?;
        let (actual, expected) = (self.session.issuer().await?, self.session.config.issuer());
        ensure!(
            actual == expected,
            "the realm's issuer is {actual:?}, but apps would be told {expected:?}; set issuerURL"
        );
        Ok(())
    }

    /// Keycloak sends each client's secret too, which is dropped with its page.
    async fn list(&self) -> Result<Vec<Client>, Error> {
        self.read_scopes().await?;
        let (key, mut clients, mut may_manage) = (self.key(), BTreeMap::new(), false);
        for first in (0..MAX_PAGES).map(|page| page * PAGE) {
            let page: Vec<Representation> =
                self.session.get(&format!("/clients?first={first}&max={PAGE}")).await?;
            // A short page is not the last, because Keycloak leaves out clients that it cannot load.
            if page.is_empty() {
                if !may_manage {
                    self.check_role().await?;
                }
                return Ok(clients.into_values().collect());
            }
            for listed in page {
                may_manage |= self.is_own_and_managed(&listed);
                clients.insert(listed.id.clone(), listed.read(key.as_ref()).client);
            }
        }
        Err(Error::NoUsableAnswer(ABILITIES.product, "its list of clients does not end".into()))
    }

    async fn get(&self, client_id: &str) -> Result<Option<Credentials>, Error> {
        let Some(found) = self.find(client_id).await? else {
            return self.check_role().await.map(|()| None);
        };
        if found.record(self.key().as_ref()).is_none() {
            self.read_scopes().await?;
        }
        let mut credentials = found.read(self.key().as_ref());
        // Keycloak ignores whatever a public client presents, but apps may insist on a value.
        if credentials.client.confidential == Some(false) {
            credentials.secret = random_secret()?;
        }
        Ok(Some(credentials))
    }

    async fn create(
        &self,
        wanted: &Registration,
        secret: &SecretString,
    ) -> Result<Credentials, Error> {
        let scopes = self.read_scopes().await?;
        check(wanted, &scopes)?;
        let key = self.ensure_key(&scopes).await?;
        let body = representation::to_create(wanted, &key, secret.expose_secret());
        self.session.send(Method::POST, "/clients", Some(&body)).await?;
        self.get_own(&wanted.client_id).await
    }

    async fn update(&self, client: &Client, wanted: &Registration) -> Result<(), Error> {
        let scopes = self.read_scopes().await?;
        check(wanted, &scopes)?;
        let path = path_of(client);
        self.session.send(Method::PUT, &path, Some(&representation::to_update(wanted))).await?;

        // Keycloak changes a client's scopes only one by one.
        let (Some(has), Some(wants)) = (&client.scopes, &wanted.scopes) else { return Ok(()) };
        for ClientScope { id, name, .. } in scopes.iter().filter(|scope| scope.name != BASIC) {
            let method = match (has.contains(name), wants.contains(name)) {
                (false, true) => Method::PUT,
                // This path removes a default scope too.
                (true, false) => Method::DELETE,
                _ => continue,
            };
            let path = format!("{path}/optional-client-scopes/{}", encoded(id));
            self.session.send(method, &path, None).await?;
        }
        Ok(())
    }

    /// Keycloak keeps one old secret, so a repeated renewal would end the one that is in use. The
    /// client therefore first records which secret is to go, and any later read shows if it has.
    async fn renew(&self, client: &Client, wanted: &Registration) -> Result<Credentials, Error> {
        let (path, old) = (path_of(client), client.secret.fingerprint);
        let mut attributes = json!({REPLACES: old.map(Fingerprint::encoded).unwrap_or_default()});
        if let Some(request) = wanted.request() {
            attributes[REQUEST] = request.into();
        }
        self.session.send(Method::PUT, &path, Some(&json!({"attributes": attributes}))).await?;

        // Keycloak replaces an expired secret by itself on any such update.
        let current = self.get_own(&client.client_id).await?;
        if current.client.secret.fingerprint != old || client.confidential == Some(false) {
            return Ok(current);
        }
        self.session.send(Method::POST, &format!("{path}/client-secret"), None).await?;
        self.get_own(&client.client_id).await
    }

    async fn delete(&self, client: &Client) -> Result<(), Error> {
        match self.session.send(Method::DELETE, &path_of(client), None).await {
            // A wrong realm gives 404 too.
            Err(Error::Refused { code: 404, .. }) => self.check_role().await,
            result => result.map(drop),
        }
    }

    fn wait_left(&self) -> Duration {
        self.session.wait_left()
    }
}

impl Keycloak {
    async fn find(&self, client_id: &str) -> Result<Option<Representation>, Error> {
        let found: Vec<Representation> =
            self.session.get(&format!("/clients?clientId={}", encoded(client_id))).await?;
        Ok(found.into_iter().find(|client| client.client_id == client_id))
    }

    /// Reads a client that hostmark has just written.
    async fn get_own(&self, client_id: &str) -> Result<Credentials, Error> {
        let own = self.get(client_id).await?.filter(|found| !found.client.is_foreign);
        own.ok_or_else(|| {
            Error::NoUsableAnswer(ABILITIES.product, "the client vanished meanwhile".into())
        })
    }

    /// With too weak a role, Keycloak answers that there are no clients. That must never pass for
    /// the truth, so hostmark looks for the one client that is known to exist.
    async fn check_role(&self) -> Result<(), Error> {
        let own = self.find(&self.session.config.client_id).await?;
        if own.is_some_and(|own| self.is_own_and_managed(&own)) {
            return Ok(());
        }
        Err(Error::Unfit(
            ABILITIES.product,
            format!("lets hostmark manage no client; {NEEDS_ROLE}"),
        ))
    }

    fn is_own_and_managed(&self, client: &Representation) -> bool {
        client.client_id == *self.session.config.client_id && client.access.manage
    }

    fn key(&self) -> Option<MarkKey> {
        self.key.lock().clone()
    }

    /// Reads the realm's client scopes, and takes the key from them.
    async fn read_scopes(&self) -> Result<Vec<ClientScope>, Error> {
        let scopes: Vec<ClientScope> = self.session.get("/client-scopes").await?;
        let key = MarkKey::among(&scopes);
        // A read that began before the key was made must not make it forgotten.
        if key.is_some() {
            *self.key.lock() = key;
        }
        Ok(scopes)
    }

    /// Returns the realm's key, which is made with hostmark's first client there. If the realm has
    /// lost the key, the one that this process remembers is put back.
    async fn ensure_key(&self, scopes: &[ClientScope]) -> Result<MarkKey, Error> {
        if let Some(key) = MarkKey::among(scopes) {
            return Ok(key);
        }
        let scope = self.key().map_or_else(MarkKey::random, Ok)?.to_scope();
        match self.session.send(Method::POST, "/client-scopes", Some(&scope)).await {
            // Names of scopes are unique, so all who race here end up with one key.
            Ok(_) | Err(Error::Refused { code: 409, .. }) => {}
            Err(error) => return Err(error),
        }
        MarkKey::among(&self.read_scopes().await?).ok_or_else(|| {
            let why = format!("has a client scope {SCOPE} that holds no key; delete that scope");
            Error::Unfit(ABILITIES.product, why)
        })
    }
}

fn path_of(client: &Client) -> String {
    format!("/clients/{}", encoded(&client.id))
}

/// Refuses what Keycloak would silently take for something else.
fn check(wanted: &Registration, scopes: &[ClientScope]) -> Result<(), Error> {
    let unfit = |why| Err(Error::Unfit(ABILITIES.product, why));
    if let Some(uri) = wanted.redirect_uris.iter().find(|uri| uri.contains('*')) {
        return unfit(format!(
            "takes the * in {uri:?} for a wildcard; give the whole redirect URI"
        ));
    }
    let is_known = |name: &&String| {
        ABILITIES.implicit_scopes.contains(&name.as_str())
            || scopes.iter().any(|scope| scope.name == **name && scope.is_for_sign_in())
    };
    match wanted.scopes.iter().flatten().find(|name| !is_known(name)) {
        Some(name) => unfit(format!(
            "has no client scope {name:?} in this realm; ask an administrator to create it"
        )),
        None => Ok(()),
    }
}
