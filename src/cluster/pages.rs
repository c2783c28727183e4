//! Lists of objects, which are asked for in pages and read one object at a time.
//!
//! The size of a page spares the API server. It is no bound on memory here, because a tenant
//! chooses the size of each object, and a server may ignore `limit`.

use std::{ops::RangeInclusive, time::Duration};

use kube::api::ListParams;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::time::Instant;

use super::{Api, Error, body, client::DEADLINE, decode, json::ListSplitter};

/// The size that a page should not exceed.
const PAGE_BYTES: usize = 16 << 20;
/// The number of objects to ask for. The upper end is the most that an API server asks of etcd.
const PAGE_SIZES: RangeInclusive<u32> = 100..=10_000;
/// The most objects to ask for once a larger page has failed. It is kubectl's size.
const SAFE_PAGE_SIZE: u32 = 500;
/// How many times larger than the one before a page may be.
const GROWTH: u32 = 5;

/// A page without its items.
#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    metadata: PageMetadata,
    /// An answer that lacks this field must not pass for an empty list.
    #[serde(rename = "items")]
    _items: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    r#continue: String,
    resource_version: String,
}

/// Returns how many objects to ask for after a page that was asked for `last`, supposing that each
/// has `largest` bytes.
///
/// For each page, the API server's cache or etcd goes through all the objects that remain, so
/// fewer pages cost it less. A list of 100,000 apps takes about 15% less time than in pages of 500.
fn next_page_size(last: u32, largest: usize) -> u32 {
    let fitting = u32::try_from(PAGE_BYTES / largest.max(1)).unwrap_or(u32::MAX);
    fitting.min(last * GROWTH).clamp(*PAGE_SIZES.start(), *PAGE_SIZES.end())
}

impl<K: DeserializeOwned> Api<K> {
    /// Lists the objects that match the label selector `labels`, and returns what `keep` makes of
    /// them. `keep` should leave out whatever a tenant can make large.
    pub async fn list<T>(
        &self,
        labels: &str,
        mut keep: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let mut kept = Vec::new();
        let params = ListParams::default().labels(labels);
        self.read_pages(params, DEADLINE, |object, _| kept.extend(keep(object))).await?;
        Ok(kept)
    }

    /// Calls `visit` with each object that matches `labels`, and with that object's JSON. Returns
    /// false if the API server does not serve this resource.
    pub async fn for_each(
        &self,
        labels: &str,
        mut visit: impl FnMut(K, &str),
    ) -> Result<bool, Error> {
        let mut has_begun = false;
        let listed =
            self.read_pages(ListParams::default().labels(labels), DEADLINE, |object, json| {
                has_begun = true;
                visit(object, json);
            });
        match listed.await {
            Err(error) if error.code() == Some(404) && !has_begun => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Returns any one object, if there is one.
    pub async fn sample(&self) -> Result<Option<K>, Error> {
        let (params, mut sample) = (ListParams::default().limit(1), None);
        let read = self.read_page(&params, DEADLINE, |json| {
            sample = sample.take().or_else(|| decode::from_str(json).ok());
            Ok(())
        });
        read.await?;
        Ok(sample)
    }

    /// Visits the objects of every page, and returns the list's `resourceVersion`. It fails if the
    /// server is silent for as long as `patience`.
    pub(super) async fn read_pages(
        &self,
        params: ListParams,
        patience: Duration,
        mut visit: impl FnMut(K, &str),
    ) -> Result<String, Error> {
        let (mut size, mut most) = PAGE_SIZES.into_inner();
        let mut params = params.limit(size);
        loop {
            let mut largest = 0;
            let read = self.read_page(&params, patience, |json| {
                largest = largest.max(json.len());
                visit(decode::from_str(json)?, json);
                Ok(())
            });
            match read.await {
                Ok(page) if page.r#continue.is_empty() => return Ok(page.resource_version),
                Ok(page) => params = params.continue_token(&page.r#continue),
                // Its objects may be far larger than those before. None has been visited yet.
                Err(_) if largest == 0 && size > SAFE_PAGE_SIZE => most = SAFE_PAGE_SIZE,
                Err(error) => return Err(error),
            }
            size = next_page_size(size, largest).min(most);
            params = params.limit(size);
        }
    }

    async fn read_page(
        &self,
        params: &ListParams,
        patience: Duration,
        mut visit: impl FnMut(&str) -> Result<(), Error>,
    ) -> Result<PageMetadata, Error> {
        let deadline = || Instant::now() + patience;
        let request = self.request().list(params)?;
        let (head, mut body) = self.cluster.open(request, deadline()).await?.into_parts();
        if head.status.is_client_error() || head.status.is_server_error() {
            return Err(Error::of_response(head.status, &body::collect(body, deadline()).await?));
        }
        let mut splitter = ListSplitter::default();
        // Each chunk has its own deadline, so that large objects cannot make a page time out.
        while let Some(chunk) = body::next_chunk(&mut body, deadline()).await? {
            splitter.feed(&chunk, &mut visit)?;
        }
        Ok(serde_json::from_slice::<Envelope>(splitter.envelope())?.metadata)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_grow_and_one_large_object_keeps_the_next_short() {
        for (last, bytes, next) in [
            (100, 1000, 500),
            (500, 1000, 2500),
            (2500, 1000, 10_000),
            (10_000, 10_000, 1677),
            (10_000, 1 << 20, 100),
        ] {
            assert_eq!(next_page_size(last, bytes), next);
        }
    }

    #[test]
    fn only_an_answer_with_items_is_a_list() {
        for (text, is_list) in
            [(r#"{"items":[]}"#, true), (r#"{"items":null}"#, true), ("{}", false)]
        {
            assert_eq!(serde_json::from_str::<Envelope>(text).is_ok(), is_list, "{text}");
        }
    }
}
