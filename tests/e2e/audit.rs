//! Tests of `hostmark audit`. The module `life` tests its use during a trial.

use std::process::Command;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::harness::{Install, Run, hostmark, with};

fn audit(install: &Install, args: &[&str]) -> Command {
    let config = install.dir.write("audit.json", install.example("config")[0].to_string());
    let mut command = hostmark();
    command
        .args(["audit", "--config", &config])
        .args(args)
        .env("KUBECONFIG", &install.cluster.kubeconfig);
    command
}

#[tokio::test]
async fn it_finds_each_flaw_across_pages_and_fixes_only_what_is_safe() {
    let install = Install::new().await;
    let (api, apps) = (&install.api, install.apps());
    stream::iter(0..120)
        .for_each_concurrent(4, async |n| {
            drop(api.create(&apps, &install.app(&format!("app-{n}"))).await);
        })
        .await;
    let sites = apps.replace("applications", "simplewebapps");
    let site = |name: &str, spec| {
        with(&install.example("simplewebapp")[0], json!({"metadata": {"name": name}, "spec": spec}))
    };
    api.create(&sites, &site("app-7", json!({}))).await;
    api.create(&sites, &site("large", json!({"replicas": 11}))).await;
    api.create(
        &sites,
        &site("foreign", json!({"expose": {"fqdn": "bank.example.com\n\u{1b}[2J"}})),
    )
    .await;

    let table = audit(&install, &[]).run();
    table.exits(1).says("examined: 123").lists(&["TENANT", "FINDING"]).lists(&[
        "default",
        "app-119",
        "Unstamped",
        "app-119-37a8eec1ce19",
    ]);
    assert!(!table.stdout.contains('\u{1b}') && !table.stderr.contains('\r'));

    let mut astray = hostmark();
    astray.args(["audit", "--config=-", "--kubeconfig", &install.cluster.kubeconfig]);
    let config =
        install.example("config")[0].to_string().replace("v1alpha1\",\"kind", "v9\",\"kind");
    astray.feed(config).exits(1).says("none of the config's kinds is served");
    let lost = audit(&install, &[]).env("KUBECONFIG", install.dir.path("lost.yaml")).run();
    lost.exits(2).says("lost.yaml").says("check KUBECONFIG");

    let _webhook = install.start(json!({"config": {"hostConflicts": "ignore"}})).await;
    let fixed = audit(&install, &["--fix", "-o", "json"]).run();
    let report: Value = serde_json::from_str(&fixed.exits(1).stdout).unwrap();
    let summary = |finding: &Value| {
        format!("{} {}", finding["name"].as_str().unwrap(), finding["finding"].as_str().unwrap())
    };
    let left: Vec<_> = report["findings"].as_array().unwrap().iter().map(summary).collect();
    let shared = ["app-7 Unstamped", "app-7 SharedHost"];
    assert_eq!(
        left,
        [&shared[..], &shared, &["foreign ForeignHost", "large Unstamped", "large Invalid"]]
            .concat()
    );
    assert_eq!(report["fixed"], 119);
    assert_eq!(api.get(&format!("{apps}/app-7")).await["spec"]["expose"]["fqdn"], Value::Null);
    assert_eq!(
        api.get(&format!("{apps}/app-8")).await["spec"]["credentialsSecretName"],
        "cloud-credentials-app-8"
    );
}
