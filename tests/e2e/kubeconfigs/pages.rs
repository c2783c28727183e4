//! Tests of a cluster that cannot serve a large page of a list.

use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use serde_json::json;

use super::{User, admin};
use crate::harness::{Action, Front};

#[tokio::test]
async fn a_list_goes_on_in_smaller_pages_after_a_large_one_fails() {
    let user = User::new().await;
    let (install, apps) = (&user.install, user.install.apps());
    let template = install.app("NAME").to_string();
    let create = async |n: u32| {
        let app = serde_json::from_str(&template.replace("NAME", &format!("app-{n}"))).unwrap();
        install.api.create(&apps, &app).await;
    };
    stream::iter(0..1101).for_each_concurrent(8, create).await;

    let (front, limits) = (Front::before(install.cluster).await, Arc::new(Mutex::new(Vec::new())));
    let asked = limits.clone();
    front.judge(move |_, uri| {
        let limit = uri.split(['?', '&']).find_map(|pair| pair.strip_prefix("limit="));
        let Some(limit) = limit.filter(|_| uri.contains("/applications?")) else {
            return Action::Pass;
        };
        let limit: u32 = limit.parse().unwrap();
        asked.lock().unwrap().push(limit);
        if limit > 500 { Action::Fail(504) } else { Action::Pass }
    });
    let file = user.kubeconfig(json!({"server": front.url}), &admin());
    user.hostmark("audit", &file, &[]).await.exits(1).says("apps examined: 1101,");
    assert_eq!(*limits.lock().unwrap(), [100, 500, 2500, 500, 500]);
}
