//! Calls that look into a cluster and change nothing, for commands that run once.

use std::ops::RangeInclusive;

use http::header::{CONTENT_TYPE, WARNING};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::timeout;

use super::{Address, Cluster, Error, Object, address::escaped, calls::DEADLINE};

/// What a page is meant to weigh, as it is held twice. It is a guess from the page before.
const PAGE_BYTES: usize = 2 << 20;
/// Up to kubectl's size, because each page costs etcd a count of all the objects that remain.
const PAGE_SIZES: RangeInclusive<usize> = 100..=500;

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    metadata: PageMetadata,
    items: Vec<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageMetadata {
    r#continue: String,
}

impl Page {
    /// As many as would fit, were they all like the largest here.
    fn next_size(&self) -> usize {
        let largest = self.items.iter().map(|item| item.get().len()).max().unwrap_or(PAGE_BYTES);
        (PAGE_BYTES / largest).clamp(*PAGE_SIZES.start(), *PAGE_SIZES.end())
    }
}

/// How an API server answered a create that it was told not to store.
pub struct Trial {
    pub answer: Result<Value, Error>,
    pub warnings: Vec<String>,
}

impl Cluster {
    /// Visits each object and its JSON, with one page in memory. Returns whether the type is served.
    pub async fn each(
        &self,
        collection: &Address,
        labels: &str,
        mut visit: impl FnMut(Object, &str),
    ) -> Result<bool, Error> {
        let (mut next, mut limit) = (String::new(), *PAGE_SIZES.start());
        loop {
            let query = format!(
                "limit={limit}&labelSelector={}&continue={}",
                escaped(labels),
                escaped(&next)
            );
            let page: Page = match self.read(&format!("{}?{query}", collection.path())).await {
                Err(error) if error.code() == Some(404) && next.is_empty() => return Ok(false),
                other => other?,
            };
            for item in &page.items {
                visit(
                    serde_json::from_str(item.get()).map_err(kube::Error::SerdeError)?,
                    item.get(),
                );
            }
            limit = page.next_size();
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(true);
            }
        }
    }

    /// Any one object of a collection.
    pub async fn sample(&self, collection: &Address) -> Result<Option<Object>, Error> {
        let page: Page = self.read(&format!("{}?limit=1", collection.path())).await?;
        Ok(page.items.first().and_then(|item| serde_json::from_str(item.get()).ok()))
    }

    pub async fn dry_run(&self, collection: &Address, object: &Value) -> Result<Trial, Error> {
        let uri = format!("{}{}?dryRun=All", self.prefix, collection.path());
        let request = http::Request::post(uri).header(CONTENT_TYPE, "application/json");
        let request =
            request.body(object.to_string().into_bytes().into()).map_err(kube::Error::HttpError)?;
        let client = self.connection.borrow().client.clone();
        let exchange = async {
            let (head, body) = client.send(request).await?.into_parts();
            let body: Value =
                serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
            let message = body["message"].as_str().unwrap_or_default().to_owned();
            let answer = if head.status.is_success() {
                Ok(body)
            } else {
                Err(Error::Refused { code: head.status.as_u16(), message })
            };
            let warnings = head.headers.get_all(WARNING).iter();
            let warnings =
                warnings.map(|text| String::from_utf8_lossy(text.as_bytes()).into_owned());
            Ok(Trial { answer, warnings: warnings.collect() })
        };
        // Longer than the API server waits for a webhook, so that its own account is heard.
        timeout(DEADLINE * 4, exchange).await.unwrap_or(Err(Error::timed_out()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_large_object_keeps_the_next_page_short() {
        for (bytes, next) in [(1000, 500), (10_000, 209), (1 << 20, 100)] {
            let page = json!({"items": ["small", "x".repeat(bytes)]}).to_string();
            assert_eq!(serde_json::from_str::<Page>(&page).unwrap().next_size(), next);
        }
    }
}
