//! Live reads, and writes that are conditional on them.

use std::{sync::Arc, time::Duration};

use hostmark_webhook::{RELEASING_MANAGER, Tenancy};
use http::{Method, header::CONTENT_TYPE};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json, value::RawValue};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{Address, Error, Object, address::escaped, connect::Connection};

pub(super) const DEADLINE: Duration = Duration::from_secs(10);
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const AS_HOSTMARK: &str = "?fieldManager=hostmark";

/// The time after which nothing may be written.
pub type Fence = watch::Receiver<Instant>;

/// One API server.
#[derive(Clone)]
pub struct Cluster {
    pub name: Arc<str>,
    pub(super) connection: watch::Receiver<Connection>,
    /// Goes before every path. It selects a kcp workspace.
    pub(super) prefix: String,
    fence: Option<Fence>,
}

impl Cluster {
    pub const EVERY_WORKSPACE: &str = "*";

    pub(super) fn new(name: &str, connection: watch::Receiver<Connection>) -> Self {
        Self { name: name.into(), connection, prefix: String::new(), fence: None }
    }

    /// One logical cluster of a kcp shard, over the same connections.
    pub fn workspace(&self, name: &str) -> Self {
        let name =
            if name == Self::EVERY_WORKSPACE { name.to_owned() } else { escaped(name).to_string() };
        Self { prefix: format!("/clusters/{name}"), ..self.clone() }
    }

    /// Where one tenant's objects are, or with [`EVERY_WORKSPACE`](Self::EVERY_WORKSPACE) everybody's.
    pub fn of_tenant(&self, tenancy: Tenancy, tenant: &str) -> Self {
        match tenancy {
            Tenancy::Namespace => self.clone(),
            Tenancy::Kcp => self.workspace(tenant),
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn fenced(self, fence: Option<Fence>) -> Self {
        Self { fence, ..self }
    }

    /// One that refuses to send any write.
    pub fn read_only(self) -> Self {
        self.fenced(Some(watch::channel(Instant::now()).1))
    }

    /// For writes to other systems too.
    pub fn check_fence(&self) -> Result<(), Error> {
        match &self.fence {
            Some(fence) if *fence.borrow() <= Instant::now() => {
                Err(Error::Unreachable("no longer the leader".to_owned()))
            }
            _ => Ok(()),
        }
    }

    /// Asks for something that every user may see.
    pub async fn ping(&self) -> Result<(), Error> {
        self.read::<IgnoredAny>("/version").await.map(drop)
    }

    pub async fn get(&self, address: &Address) -> Result<Option<Object>, Error> {
        match self.read(&address.path()).await {
            Err(Error::NotFound) => Ok(None),
            other => other.map(Some),
        }
    }

    /// For collections that `labels` or their namespace keep small: it is one request.
    pub async fn list(&self, collection: &Address, labels: &str) -> Result<Vec<Object>, Error> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Object>,
        }
        Ok(self
            .read::<List>(&format!("{}?labelSelector={}", collection.path(), escaped(labels)))
            .await?
            .items)
    }

    pub async fn create(&self, collection: &Address, object: &Value) -> Result<Object, Error> {
        self.write(Method::POST, collection, AS_HOSTMARK, JSON, object).await
    }

    /// Creates an object with a conflict if it exists and differs, as a POST would. Unlike a POST
    /// it has the name in its URL, so RBAC can allow this one name alone.
    pub async fn create_by_name(&self, address: &Address, object: &Value) -> Result<Object, Error> {
        // Applies by one manager would overwrite each other.
        let query = format!("{AS_HOSTMARK}-{:016x}", fastrand::u64(..));
        self.write(Method::PATCH, address, &query, "application/apply-patch+yaml", object).await
    }

    /// A merge patch that applies only to the version that was seen.
    pub async fn patch(
        &self,
        address: &Address,
        version: &str,
        changes: Value,
    ) -> Result<Object, Error> {
        self.write(Method::PATCH, address, AS_HOSTMARK, MERGE_PATCH, &only_at(version, changes))
            .await
    }

    pub async fn patch_status(
        &self,
        address: &Address,
        version: &str,
        changes: Value,
    ) -> Result<Object, Error> {
        self.write(
            Method::PATCH,
            address,
            &format!("/status{AS_HOSTMARK}"),
            MERGE_PATCH,
            &only_at(version, changes),
        )
        .await
    }

    /// As [`patch`](Self::patch), but lists of a built-in type merge by their keys.
    pub async fn patch_strategic(
        &self,
        address: &Address,
        version: &str,
        changes: Value,
    ) -> Result<Object, Error> {
        let media = "application/strategic-merge-patch+json";
        self.write(Method::PATCH, address, AS_HOSTMARK, media, &only_at(version, changes)).await
    }

    /// Replaces whole fields, named by JSON pointer, where a merge would keep what was added.
    pub async fn replace_fields(
        &self,
        address: &Address,
        version: &str,
        fields: impl IntoIterator<Item = (&str, Value)>,
    ) -> Result<Object, Error> {
        let fields = fields.into_iter().chain([("/metadata/resourceVersion", version.into())]);
        let patch = fields
            .map(|(path, value)| json!({"op": "add", "path": path, "value": value}))
            .collect();
        self.write(Method::PATCH, address, AS_HOSTMARK, "application/json-patch+json", &patch).await
    }

    /// Changes nothing itself, but sends the object through admission. Returns it as then stored.
    pub async fn touch(&self, address: &Address) -> Result<Box<RawValue>, Error> {
        self.write(Method::PATCH, address, AS_HOSTMARK, MERGE_PATCH, &json!({})).await
    }

    /// Adds or removes one finalizer of the object as it was seen, and keeps the others.
    pub async fn set_finalizer(
        &self,
        address: &Address,
        seen: &Object,
        finalizer: &str,
        present: bool,
    ) -> Result<Object, Error> {
        self.patch(address, seen.version(), seen.finalizer_patch(finalizer, present)).await
    }

    /// Takes a finalizer off, in a way that tells the webhook not to put it back.
    pub async fn release(
        &self,
        address: &Address,
        seen: &Object,
        finalizer: &str,
        dry_run: bool,
    ) -> Result<Object, Error> {
        let changes = only_at(seen.version(), seen.finalizer_patch(finalizer, false));
        let query = format!(
            "?fieldManager={RELEASING_MANAGER}{}",
            if dry_run { "&dryRun=All" } else { "" }
        );
        self.write(Method::PATCH, address, &query, MERGE_PATCH, &changes).await
    }

    /// Deletes the very object that was seen. One that is already gone is no error.
    pub async fn delete(&self, address: &Address, uid: &str, version: &str) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": uid, "resourceVersion": version}});
        match self.write::<IgnoredAny>(Method::DELETE, address, "", JSON, &options).await {
            Err(Error::NotFound) => Ok(()),
            other => other.map(drop),
        }
    }

    pub(super) async fn read<T: DeserializeOwned>(&self, uri: &str) -> Result<T, Error> {
        self.send(
            http::Request::get([&self.prefix, uri].concat()).body(Vec::new()),
            Instant::now() + DEADLINE,
        )
        .await
    }

    async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        address: &Address,
        suffix: &str,
        media: &str,
        body: &Value,
    ) -> Result<T, Error> {
        let now = Instant::now();
        let deadline = self
            .fence
            .as_ref()
            .map_or(now + DEADLINE, |fence| (*fence.borrow()).min(now + DEADLINE));
        self.check_fence()?;
        let request = http::Request::builder()
            .method(method)
            .uri([&self.prefix, &address.path(), suffix].concat())
            .header(CONTENT_TYPE, media);
        let result = self.send(request.body(body.to_string().into_bytes()), deadline).await;
        if address.holds_secrets() { result.map_err(Error::without_message) } else { result }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: http::Result<http::Request<Vec<u8>>>,
        deadline: Instant,
    ) -> Result<T, Error> {
        let client = self.connection.borrow().client.clone();
        let text =
            timeout_at(deadline, client.request_text(request.map_err(kube::Error::HttpError)?));
        let text = text.await.map_err(|_| Error::timed_out())??;
        Ok(serde_json::from_str(&text).map_err(kube::Error::SerdeError)?)
    }
}

fn only_at(version: &str, mut changes: Value) -> Value {
    changes["metadata"]["resourceVersion"] = version.into();
    changes
}
