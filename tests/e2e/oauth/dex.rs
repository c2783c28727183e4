//! A stateful double of Dex's gRPC API.
//!
//! It keeps Dex's quirks. Reading a missing client gives UNKNOWN, but writing one gives OK. A
//! duplicate create gives OK too, and an update cannot change the secret. Each [`Storage`] adds
//! quirks of its own.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{Router, body::Body, response::IntoResponse};
use bytes::Bytes;
use http::{HeaderMap, Uri};
use http_body_util::{BodyExt, Full};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::harness::{Pki, serve_tls};

#[derive(Clone, Deserialize, Message, Serialize)]
pub struct Client {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub secret: String,
    #[prost(string, repeated, tag = "3")]
    pub redirect_uris: Vec<String>,
    #[prost(string, tag = "6")]
    pub name: String,
    #[prost(string, tag = "7")]
    #[serde(default)]
    pub logo_url: String,
}

#[derive(Message)]
struct ClientInfo {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, repeated, tag = "2")]
    redirect_uris: Vec<String>,
    #[prost(string, tag = "6")]
    logo_url: String,
}

#[derive(Message)]
struct ClientList {
    #[prost(message, repeated, tag = "1")]
    clients: Vec<ClientInfo>,
}

/// Where Dex keeps its clients.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Storage {
    #[default]
    Sql,
    /// On a create and after an update, it refuses a client with an empty id, secret, name or logo,
    /// or with an id of more than 100 bytes.
    Ent,
    /// It cannot list clients.
    Kubernetes,
}

impl Storage {
    fn check(self, client: &Client) -> Result<(), &'static str> {
        let Client { id, secret, name, logo_url, .. } = client;
        let is_complete = [id, secret, name, logo_url].iter().all(|field| !field.is_empty());
        if self == Self::Ent && !(is_complete && id.len() <= 100) {
            return Err("db: validator failed for a field of OAuth2Client");
        }
        Ok(())
    }
}

#[derive(Message)]
struct WithClient {
    #[prost(message, tag = "1")]
    client: Option<Client>,
}

#[derive(Message)]
struct ById {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, repeated, tag = "2")]
    redirect_uris: Vec<String>,
    #[prost(string, tag = "5")]
    logo_url: String,
}

#[derive(Default)]
pub struct State {
    pub clients: BTreeMap<String, Client>,
    /// Every request body that the double has received, concatenated.
    pub received: Vec<u8>,
    /// The method of each call so far.
    pub calls: Vec<String>,
    pub storage: Storage,
    pub storage_down: bool,
    /// A method whose every call fails.
    pub failing: Option<&'static str>,
    /// A method whose next call is never answered, and whether that call takes effect all the same.
    pub hang: Option<(&'static str, bool)>,
}

pub struct Dex {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Dex {
    /// Starts the double, which accepts only callers with a certificate from the CA in the file
    /// `client_ca`.
    pub async fn start(pki: &Pki, client_ca: &str) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let handle = move |uri: Uri, body: Bytes| async move {
            let answer = shared
                .lock()
                .unwrap()
                .receive(uri.path().strip_prefix("/api.Dex/").unwrap(), &body[5..]);
            let Some(answer) = answer else { return std::future::pending().await };
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", if answer.is_ok() { 0 } else { 2 }.into());
            let frame = answer.map(|message| {
                [&[0], &u32::try_from(message.len()).unwrap().to_be_bytes()[..], &message].concat()
            });
            let frame = frame.unwrap_or_else(|message| {
                trailers.insert("grpc-message", message.parse().unwrap());
                Vec::new()
            });
            let body = Full::<Bytes>::from(frame).with_trailers(async { Some(Ok(trailers)) });
            ([("content-type", "application/grpc")], Body::new(body)).into_response()
        };
        let url = serve_tls(pki, Some(client_ca), Router::new().fallback(handle)).await;
        Self { address: url.replace("https://", ""), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn receive(&mut self, method: &str, request: &[u8]) -> Option<Result<Vec<u8>, &'static str>> {
        self.received.extend(request);
        self.calls.push(method.to_owned());
        match self.hang.take_if(|(hung, _)| *hung == method) {
            None => Some(self.serve(method, request)),
            Some((_, done)) => done.then(|| self.serve(method, request)).filter(|_| false),
        }
    }

    fn serve(&mut self, method: &str, request: &[u8]) -> Result<Vec<u8>, &'static str> {
        if self.storage_down || self.failing == Some(method) {
            return Err("database is locked");
        }
        if method == "ListClients" && self.storage != Storage::Kubernetes {
            let clients = self.clients.values().cloned();
            let clients = clients.map(|Client { id, redirect_uris, logo_url, .. }| ClientInfo {
                id,
                redirect_uris,
                logo_url,
            });
            return Ok(ClientList { clients: clients.collect() }.encode_to_vec());
        }
        let in_vain = if method == "CreateClient" {
            let client = WithClient::decode(request).unwrap().client.unwrap();
            self.storage.check(&client)?;
            let exists = self.clients.contains_key(&client.id);
            self.clients.entry(client.id.clone()).or_insert(client);
            exists
        } else {
            let ById { id, redirect_uris, logo_url } = ById::decode(request).unwrap();
            match method {
                "GetClient" => {
                    return Ok(WithClient {
                        client: Some(self.clients.get(&id).ok_or("not found")?.clone()),
                    }
                    .encode_to_vec());
                }
                "UpdateClient" => {
                    let Some(client) = self.clients.get_mut(&id) else {
                        return Ok(true.encode_to_vec());
                    };
                    let logo_url =
                        if logo_url.is_empty() { client.logo_url.clone() } else { logo_url };
                    let updated = Client { redirect_uris, logo_url, ..client.clone() };
                    self.storage.check(&updated)?;
                    *client = updated;
                    false
                }
                "ListClients" => return Err("list clients: not implemented"),
                "DeleteClient" => self.clients.remove(&id).is_none(),
                _ => return Err("not implemented"),
            }
        };
        Ok(in_vain.encode_to_vec())
    }
}
