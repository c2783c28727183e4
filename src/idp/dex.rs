//! Dex's OAuth clients, through its gRPC API.
//!
//! The few protobuf messages are declared here by hand, so that building needs no `protoc`.
//! Dex has no field for hostmark's own notes, so they go into the URL of a client's logo.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use async_trait::async_trait;
use http::uri::PathAndQuery;
use jiff::Timestamp;
use prost::Message;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::time::timeout;
use tonic::{
    Code, Status,
    client::Grpc,
    transport::{Certificate, ClientTlsConfig, Endpoint, Identity},
};
use tonic_prost::ProstCodec;

use super::{
    Abilities, Client, Credentials, Error, Fingerprint, IdentityProvider, Overlap, ProviderConfig,
    Registration, SecretState, random_secret,
};
use crate::input::checked_string;

pub const ABILITIES: Abilities = Abilities {
    product: "Dex",
    updates: true,
    overlaps: false,
    reads_back: true,
    keeps_records: true,
    limits_scopes: false,
    implicit_scopes: &[],
    manual_deletion: "call api.Dex/DeleteClient with each id",
};

const DEADLINE: Duration = Duration::from_secs(5);
/// The longest answer to read. Dex sends the list of all its clients in one.
const MAX_ANSWER_BYTES: usize = 32 << 20;

/// The `dex` section of an identity provider. It requires mutual TLS, because Dex's API has no
/// other authentication and treats every caller as an administrator.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The `HOST:PORT` of Dex's gRPC API.
    address: HostPort,
    /// Dex's https issuer URL, which is stamped on apps.
    #[serde(rename = "issuerURL")]
    issuer_url: IssuerUrl,
    /// A PEM file with the CA of the gRPC API's certificate.
    ca_file: PathBuf,
    /// A PEM file with hostmark's client certificate.
    cert_file: PathBuf,
    /// A PEM file with that certificate's key.
    key_file: PathBuf,
}

checked_string!(
    HostPort,
    |text| text.parse::<http::uri::Authority>().is_ok_and(|authority| authority.port().is_some()),
    "a host and a port, such as dex.example.com:5557"
);
checked_string!(
    IssuerUrl,
    hostmark_webhook::names::is_issuer_url,
    "an https URL with no user, query or fragment"
);

impl ProviderConfig for Config {
    fn open(&self) -> anyhow::Result<Arc<dyn IdentityProvider>> {
        self.endpoint()?;
        Ok(Arc::new(self.clone()))
    }

    fn issuer_url(&self) -> Option<String> {
        Some(self.issuer_url.to_string())
    }
}

/// An OAuth client in Dex. It has no `Debug`, so that its secret cannot be printed.
#[derive(Message)]
#[prost(skip_debug)]
struct Stored {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    secret: String,
    #[prost(string, repeated, tag = "3")]
    redirect_uris: Vec<String>,
    #[prost(string, tag = "6")]
    name: String,
    /// Dex never shows it, but its `ent` storage refuses to store a client that has none.
    #[prost(string, tag = "7")]
    logo_url: String,
}

impl From<Stored> for Credentials {
    fn from(Stored { id, secret, redirect_uris, logo_url, .. }: Stored) -> Self {
        let mut client = Client::from(ClientInfo { id, redirect_uris, logo_url });
        client.secret.fingerprint = Some(Fingerprint::of(&secret));
        Self { client, secret: secret.into() }
    }
}

/// A client as Dex lists it.
#[derive(Message)]
struct ClientInfo {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, repeated, tag = "2")]
    redirect_uris: Vec<String>,
    #[prost(string, tag = "6")]
    logo_url: String,
}

impl From<ClientInfo> for Client {
    /// Reads what [`Config::logo_url`] has written. Only administrators can make a client in Dex, so
    /// none counts as foreign.
    fn from(ClientInfo { id, redirect_uris, logo_url }: ClientInfo) -> Self {
        let (logo, record) = logo_url.split_once('#').unzip();
        let query = logo.and_then(|logo| logo.split_once('?')).map_or("", |(_, query)| query);
        let note = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name));
        let secret = SecretState {
            issued_at: note("issued=").and_then(|at| Timestamp::from_second(at.parse().ok()?).ok()),
            request: note("request=").map(str::to_owned),
            overlap: note("renewed").map_or(Overlap::Unknown, |_| Overlap::None),
            ..SecretState::default()
        };
        let (client_id, record) = (id.clone(), record.map(str::to_owned));
        Self { id, client_id, redirect_uris, record, secret, ..Self::default() }
    }
}

/// Dex's `ListClientResp`.
#[derive(Message)]
struct ClientList {
    #[prost(message, repeated, tag = "1")]
    clients: Vec<ClientInfo>,
}

/// The shape that Dex's `CreateClientReq` and `GetClientResp` share.
#[derive(Message)]
#[prost(skip_debug)]
struct WithClient {
    #[prost(message, tag = "1")]
    client: Option<Stored>,
}

/// Dex's `UpdateClientReq`. With the id alone, it is also `GetClientReq` and `DeleteClientReq`.
#[derive(Message)]
struct ById {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, repeated, tag = "2")]
    redirect_uris: Vec<String>,
    /// If it is empty, the client keeps its logo.
    #[prost(string, tag = "5")]
    logo_url: String,
}

/// Dex's answer to a write, whose status is OK even if the write did nothing.
#[derive(Message)]
struct WriteResponse {
    /// Dex calls this field `already_exists` for a create, and `not_found` otherwise.
    #[prost(bool, tag = "1")]
    had_no_effect: bool,
}

#[async_trait]
impl IdentityProvider for Config {
    fn abilities(&self) -> &'static Abilities {
        &ABILITIES
    }

    async fn check_connection(&self) -> anyhow::Result<()> {
        let answer = self.read("hostmark-doctor").await;
        answer.map(drop).context("it does not answer; check address and the three files")
    }

    /// Dex cannot list if it is older than 2.44, or keeps its clients in its Kubernetes storage.
    async fn list(&self) -> Result<Vec<Client>, Error> {
        match self.call::<_, ClientList>("/api.Dex/ListClients", ()).await? {
            Ok(list) => Ok(list.clients.into_iter().map(Client::from).collect()),
            Err(status)
                if status.code() == Code::Unimplemented
                    || status.message().ends_with("not implemented") =>
            {
                let what = "list clients before 2.44, or on its Kubernetes storage";
                Err(Error::Unsupported(ABILITIES.product, what))
            }
            Err(status) => Err(refusal(&status)),
        }
    }

    async fn get(&self, client_id: &str) -> Result<Option<Credentials>, Error> {
        Ok(self.read(client_id).await?.map(Credentials::from))
    }

    async fn create(
        &self,
        wanted: &Registration,
        secret: &SecretString,
    ) -> Result<Credentials, Error> {
        self.store(wanted, secret, self.logo_url(wanted, false)).await
    }

    /// A client that has no logo gets one, because the `ent` storage checks the whole client on
    /// every update.
    async fn update(&self, client: &Client, wanted: &Registration) -> Result<(), Error> {
        let has_logo = self.read(&client.id).await?.is_some_and(|it| !it.logo_url.is_empty());
        let logo_url = if has_logo { String::new() } else { self.logo_url(wanted, false) };
        let request =
            ById { id: client.id.clone(), redirect_uris: wanted.redirect_uris.clone(), logo_url };
        if self.write("/api.Dex/UpdateClient", request).await?.had_no_effect {
            return Err(failure("the client vanished meanwhile"));
        }
        Ok(())
    }

    /// Dex cannot change a secret, so the client is deleted and made again.
    async fn renew(&self, client: &Client, wanted: &Registration) -> Result<Credentials, Error> {
        let secret = random_secret()?;
        self.delete(client).await?;
        self.store(wanted, &secret, self.logo_url(wanted, true)).await
    }

    async fn delete(&self, client: &Client) -> Result<(), Error> {
        let request = ById { id: client.id.clone(), ..ById::default() };
        self.write("/api.Dex/DeleteClient", request).await.map(drop)
    }
}

impl Config {
    /// Returns the URL of Dex's own logo. Its query describes the secret, and its fragment is the
    /// record.
    fn logo_url(&self, wanted: &Registration, is_renewed: bool) -> String {
        let notes = [
            wanted.issued_at.map(|at| format!("issued={}", at.as_second())),
            wanted.request().map(|request| format!("request={request}")),
            is_renewed.then(|| "renewed".to_owned()),
        ];
        let query = notes.into_iter().flatten().collect::<Vec<_>>().join("&");
        let mark = if query.is_empty() { "" } else { "?" };
        let issuer = self.issuer_url.trim_end_matches('/');
        format!("{issuer}/theme/logo.png{mark}{query}#{}", wanted.record)
    }

    async fn read(&self, id: &str) -> Result<Option<Stored>, Error> {
        let request = ById { id: id.to_owned(), ..ById::default() };
        match self.call::<_, WithClient>("/api.Dex/GetClient", request).await? {
            Ok(response) => Ok(response.client),
            // Dex gives a missing client the same code as a failure of its storage, so only the
            // message tells them apart.
            Err(status) if status.code() == Code::NotFound || status.message() == "not found" => {
                Ok(None)
            }
            Err(status) if status.code() == Code::Unimplemented => {
                Err(Error::Unsupported(ABILITIES.product, "read clients back; use 2.38 or later"))
            }
            Err(status) => Err(refusal(&status)),
        }
    }

    async fn store(
        &self,
        wanted: &Registration,
        secret: &SecretString,
        logo_url: String,
    ) -> Result<Credentials, Error> {
        let stored = || Stored {
            id: wanted.client_id.clone(),
            secret: secret.expose_secret().to_owned(),
            redirect_uris: wanted.redirect_uris.clone(),
            name: wanted.name.clone(),
            logo_url: logo_url.clone(),
        };
        let request = WithClient { client: Some(stored()) };
        if self.write("/api.Dex/CreateClient", request).await?.had_no_effect {
            return Err(failure("the client appeared meanwhile"));
        }
        Ok(stored().into())
    }

    async fn write(
        &self,
        path: &'static str,
        request: impl Message + 'static,
    ) -> Result<WriteResponse, Error> {
        self.call(path, request).await?.map_err(|status| refusal(&status))
    }

    /// Makes one call under the deadline. The outer error is a failure to connect or a timeout, and
    /// the inner one is the call's gRPC status.
    ///
    /// Calls are rare, so each connects afresh, and rotating the certificates needs no restart.
    async fn call<Request: Message + 'static, Response: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: Request,
    ) -> Result<Result<Response, Status>, Error> {
        let call = async {
            let channel = self.endpoint()?.connect().await?;
            let mut grpc = Grpc::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES);
            grpc.ready().await?;
            let response = grpc.unary(
                tonic::Request::new(request),
                PathAndQuery::from_static(path),
                ProstCodec::default(),
            );
            anyhow::Ok(response.await.map(tonic::Response::into_inner))
        };
        let answer = timeout(DEADLINE, call).await.map_err(|_| failure("no answer in time"))?;
        answer.map_err(|error| failure(format!("{error:#}")))
    }

    fn endpoint(&self) -> anyhow::Result<Endpoint> {
        let read = |path: &PathBuf| {
            fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(read(&self.ca_file)?))
            .identity(Identity::from_pem(read(&self.cert_file)?, read(&self.key_file)?));
        Ok(Endpoint::from_shared(format!("https://{}", &*self.address))?.tls_config(tls)?)
    }
}

fn failure(cause: impl Into<String>) -> Error {
    Error::NoUsableAnswer(ABILITIES.product, cause.into())
}

/// Dex gives nearly every fault the code `Unknown`, so no answer shows that a write had no effect.
fn refusal(status: &Status) -> Error {
    failure(format!("it answered {:?}: {:.200}", status.code(), status.message()))
}
