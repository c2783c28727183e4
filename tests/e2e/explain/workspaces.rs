//! Tests of `explain` under `tenancy: kcp`, against fixed answers in the shape of kcp's.

use axum::{Router, extract::Request};
use http::{StatusCode, header::HOST};
use serde_json::{Value, json};

use super::names;
use crate::harness::{Scratch, aside, hostmark, kubeconfig, serve};

fn app(workspace: &str) -> Value {
    let metadata =
        json!({"name": "shop", "uid": workspace, "annotations": {"kcp.io/cluster": workspace}});
    json!({"metadata": metadata, "spec": {"oidc": {"mode": "byo"}}})
}

/// Each of two shards has one workspace with an app `shop`. Only `bbb` has accepted the claim.
fn answer(request: &Request) -> (StatusCode, String) {
    let (path, host) = (request.uri().path(), request.headers()[HOST].to_str().unwrap());
    let (workspace, claim) =
        if path.starts_with("/aaa/") { ("aaa", "Rejected") } else { ("bbb", "Accepted") };
    let list = |items: Value| json!({"metadata": {"resourceVersion": "1"}, "items": items});
    let claims = json!([{"resource": "secrets", "state": claim, "verbs": ["*"]}]);
    let body = match path.rsplit('/').next().unwrap() {
        "slice" => {
            let endpoints =
                ["aaa", "bbb"].map(|shard| json!({"url": format!("http://{host}/{shard}")}));
            json!({"status": {"endpoints": endpoints}})
        }
        "version" => json!({}),
        "applications" => list(json!([app(workspace)])),
        "shop" if path.starts_with(&format!("/{workspace}/clusters/{workspace}/")) => {
            app(workspace)
        }
        "apibindings" => list(
            json!([{"metadata": app(workspace)["metadata"], "spec": {"permissionClaims": claims}}]),
        ),
        "secrets" | "events" | "deployments" | "leases" => list(json!([])),
        name => {
            let status = json!({"kind": "Status", "code": 404, "details": {"name": name}});
            return (StatusCode::NOT_FOUND, status.to_string());
        }
    };
    (StatusCode::OK, body.to_string())
}

#[tokio::test]
async fn an_app_is_found_on_its_shard_and_a_claim_is_told_from_a_missing_secret() {
    let url = serve(Router::new().fallback(async |request: Request| answer(&request))).await;
    let dir = Scratch::new();
    let config =
        json!({"tenancy": "kcp", "kcp": {"endpointSlice": "slice"}, "bridge": {"enabled": true}});
    let config = dir.write("config", config.to_string());
    let access = dir.write("kubeconfig", kubeconfig(&url, "", &json!({"token": "reader"})));
    let explain = |flags: &[&str]| {
        let mut command = hostmark();
        command
            .args(["explain", "application/shop", "--config", &config, "--kubeconfig", &access])
            .args(flags);
        command
    };
    aside(explain(&[])).await.exits(1).says("choose one, as with --tenant aaa; --tenant bbb");
    aside(explain(&["--tenant=ccc"])).await.exits(1).says("no workspace that fits");
    aside(explain(&["--tenant=bbb"])).await.exits(1).lists(&[
        "FAIL",
        "SourceMissing",
        "the claim's selector",
    ]);
    names(|| explain(&["--tenant=aaa"]), "ClaimNotAccepted", "accept the permission claim").await;
}
