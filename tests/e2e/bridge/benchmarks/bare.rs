//! A client that makes only the calls that the bridge cannot do without, as a floor to compare with.
//! It parses no answer, because the tests are not optimised.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request};
use serde_json::json;

use super::{AppName, Rig};
use crate::harness::{Api, kubeconfig};

/// As many as the bridge has workers.
const AT_ONCE: usize = 32;

/// Sends a request, checks the status of its answer, and returns the body.
pub async fn call(api: &Api, method: Method, path: &str, body: String, status: u16) -> Bytes {
    let media = if method == Method::PATCH { "merge-patch+json" } else { "json" };
    let request = Request::builder().method(method).uri(path);
    let request = request.header("content-type", format!("application/{media}"));
    let (head, body) = api.raw(request.body(body.into()).unwrap()).await.into_parts();
    let body = body.collect_bytes().await.unwrap();
    assert_eq!(head.status, status, "{path}: {body:?}");
    body
}

pub fn apps_of(rig: &Rig, tenant: &str) -> String {
    format!("/apis/{}/v1alpha1/namespaces/{tenant}/applications", rig.install.group)
}

fn secrets_of(tenant: &str) -> String {
    format!("/api/v1/namespaces/{tenant}/secrets")
}

/// It has the controller's credentials, so that its calls cost the API servers the same.
pub struct BareClient<'a> {
    rig: &'a Rig,
    home: Api,
    runtime: Api,
}

impl<'a> BareClient<'a> {
    pub async fn of(rig: &'a Rig) -> Self {
        let cluster = rig.install.cluster;
        let access = kubeconfig(&cluster.url, &cluster.ca, &json!({"token": rig.pod.token}));
        let home = Api::connect(&rig.install.dir.write("bare.kubeconfig", access)).await;
        Self { rig, home, runtime: Api::connect(rig.pod.runtime_kubeconfig().unwrap()).await }
    }

    /// Lists the apps, their sources and their copies side by side, in pages of this size.
    pub async fn list(&self, page: u32) -> Duration {
        let (install, started) = (&self.rig.install, Instant::now());
        let apps = format!("/apis/{}/v1alpha1/applications?limit={page}", install.group);
        let secrets = format!("/api/v1/secrets?limit={page}");
        let sources = format!("{secrets}&fieldSelector=metadata.name%3Dcloud-credentials");
        let copies =
            format!("{secrets}&labelSelector=hostmark.dev/installation%3D{}", install.name);
        tokio::join!(
            read_pages(&self.home, &apps),
            read_pages(&self.home, &sources),
            read_pages(&self.runtime, &copies)
        );
        started.elapsed()
    }

    /// Gives each of `apps` a copy and a status like those that the bridge gave `model`.
    pub async fn sync(&self, apps: &[AppName], model: &AppName, reads: bool) -> Duration {
        let paths = |(tenant, name): &AppName| {
            let copy = format!("{}/cloud-credentials-{name}", secrets_of(tenant));
            (format!("{}/{name}", apps_of(self.rig, tenant)), copy)
        };
        let (app, copy) = paths(model);
        let status = json!({"status": self.home.get(&app).await["status"]}).to_string();
        let mut secret = self.runtime.get(&copy).await;
        let metadata = secret["metadata"].as_object_mut().unwrap();
        metadata.retain(|key, _| ["name", "labels", "annotations"].contains(&key.as_str()));
        let secret = secret.to_string();

        let sync = async |own @ (tenant, name): &AppName| {
            let (app, copy) = paths(own);
            let adapted = |text: &str| text.replace(&model.0, tenant).replace(&model.1, name);
            if reads {
                call(&self.home, Method::GET, &app, String::new(), 200).await;
                call(&self.runtime, Method::GET, &copy, String::new(), 404).await;
            }
            call(&self.runtime, Method::POST, &secrets_of(tenant), adapted(&secret), 201).await;
            call(&self.home, Method::PATCH, &format!("{app}/status"), adapted(&status), 200).await;
        };
        let started = Instant::now();
        stream::iter(apps).for_each_concurrent(AT_ONCE, sync).await;
        started.elapsed()
    }
}

async fn read_pages(api: &Api, list: &str) {
    let mut token = String::new();
    loop {
        let path = format!("{list}&continue={token}");
        let page = call(api, Method::GET, &path, String::new(), 200).await;
        // A built-in kind's list has its metadata first, and a custom resource's has it last.
        let ends =
            [&page[..page.len().min(1000)], &page[page.len().saturating_sub(1000)..]].concat();
        let ends = String::from_utf8_lossy(&ends);
        match ends.split_once(r#""continue":""#).and_then(|(_, rest)| rest.split_once('"')) {
            Some((next, _)) if !next.is_empty() => next.clone_into(&mut token),
            _ => return,
        }
    }
}
