//! Reads and writes of single objects.

use std::{sync::Arc, time::Duration};

use http::{Method, header::CONTENT_TYPE};
use kube::Client;
use serde_json::Value;
use tokio::{sync::watch, time::timeout};

use super::{Address, Object};

const DEADLINE: Duration = Duration::from_secs(10);
const FIELD_MANAGER: &str = "hostmark";

/// One API server.
#[derive(Clone)]
pub struct Cluster {
    pub name: Arc<str>,
    pub(super) client: watch::Receiver<Client>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{message} ({code})")]
    Refused { code: u16, message: String },
    #[error("{0}")]
    Unreachable(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable(_) => None,
        }
    }

    /// Somebody else wrote first. Looking again cures it.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub(super) fn timed_out() -> Self {
        Self::Unreachable("no answer in time".to_owned())
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self::Refused { code: status.code, message: status.message }
            }
            // The decoder's message can quote the body.
            kube::Error::SerdeError(_) => {
                Self::Unreachable("the answer is not a Kubernetes object".to_owned())
            }
            other => Self::Unreachable(anyhow::Error::from(other).root_cause().to_string()),
        }
    }
}

impl Cluster {
    pub(super) fn new(name: &str, client: watch::Receiver<Client>) -> Self {
        Self { name: name.into(), client }
    }

    /// A live read.
    pub async fn get(&self, address: &Address) -> Result<Option<Object>, Error> {
        match self.call(Method::GET, &address.path(), "application/json", None).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Creates an object with a conflict if it exists and differs, as a POST would. Unlike a POST
    /// it has the name in its URL, so RBAC can allow this one name alone.
    pub async fn create_by_name(&self, address: &Address, object: &Value) -> Result<Object, Error> {
        // Applies by one manager would overwrite each other.
        let uri =
            format!("{}?fieldManager={FIELD_MANAGER}-{:016x}", address.path(), fastrand::u64(..));
        self.call(Method::PATCH, &uri, "application/apply-patch+yaml", Some(object)).await
    }

    /// A merge patch that applies only to the version that was seen.
    pub async fn patch(
        &self,
        address: &Address,
        version: &str,
        changes: Value,
    ) -> Result<Object, Error> {
        self.patch_as("application/merge-patch+json", &address.path(), version, changes).await
    }

    /// Likewise, but lists of a built-in type merge by their keys.
    pub async fn patch_strategic(
        &self,
        address: &Address,
        version: &str,
        changes: Value,
    ) -> Result<Object, Error> {
        self.patch_as("application/strategic-merge-patch+json", &address.path(), version, changes)
            .await
    }

    async fn patch_as(
        &self,
        media: &str,
        path: &str,
        version: &str,
        mut changes: Value,
    ) -> Result<Object, Error> {
        changes["metadata"]["resourceVersion"] = version.into();
        self.call(
            Method::PATCH,
            &format!("{path}?fieldManager={FIELD_MANAGER}"),
            media,
            Some(&changes),
        )
        .await
    }

    async fn call(
        &self,
        method: Method,
        uri: &str,
        media: &str,
        body: Option<&Value>,
    ) -> Result<Object, Error> {
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request =
            http::Request::builder().method(method).uri(uri).header(CONTENT_TYPE, media).body(body);
        let client = self.client.borrow().clone();
        let text = timeout(DEADLINE, client.request_text(request.map_err(kube::Error::HttpError)?));
        let text = text.await.map_err(|_| Error::timed_out())??;
        Ok(serde_json::from_str(&text).map_err(kube::Error::SerdeError)?)
    }
}
