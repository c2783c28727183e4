//! Tests a whole login, with the real Dex that `HOSTMARK_TEST_DEX` names and a real oauth2-proxy.

use std::process::Command;

use serde_json::json;

use super::{
    platform::{install_for, platform_mode},
    proxy::Oauth2Proxy,
};
use crate::harness::{Install, Pki, free_port, start_shared};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs HOSTMARK_TEST_DEX"]
async fn on_real_dex_the_stamps_and_the_copy_complete_a_login() {
    let binary = std::env::var_os("HOSTMARK_TEST_DEX").expect("HOSTMARK_TEST_DEX names a binary");
    let (install, pki) = (Install::new().await, Pki::new());
    let [web, grpc] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let (pair, dir) = (pki.issue("dex"), &install.dir);
    let [certificate, key, ca] =
        [("tls.crt", pair.certificate), ("tls.key", pair.key), ("ca.crt", pki.ca())]
            .map(|(name, pem)| dir.write(name, pem));
    let issuer = format!("https://{web}/dex");
    let config = json!({
        "issuer": issuer,
        "storage": {"type": "memory"},
        "web": {"https": web, "tlsCert": certificate, "tlsKey": key},
        "grpc": {"addr": grpc, "tlsCert": certificate, "tlsKey": key, "tlsClientCA": ca},
        "oauth2": {"skipApprovalScreen": true},
        "connectors": [{"type": "mockCallback", "id": "mock", "name": "Mock"}],
    });
    start_shared(
        "dex",
        Command::new(binary).args(["serve", &dir.write("dex.json", config.to_string())]),
    );

    let (rig, _webhook) = install_for(install, &pki, &grpc, &issuer).await;
    let _controller = rig.controller(&[]);
    let spec = rig.create_app("shop", platform_mode()).await["spec"].take();
    rig.reports("shop", "SecretBridged").await;

    let proxy = Oauth2Proxy::start(&pki, &spec, &rig.value("shop").await).await;
    assert_eq!(proxy.sign_in("").await, "Authenticated");

    rig.home.delete(&rig.app("shop")).await;
    rig.app_is_gone("shop").await;
    let client = spec["oidc"]["clientID"].as_str().unwrap();
    let again = format!("{issuer}/auth?client_id={client}&response_type=code");
    assert!(proxy.browse(&[&again]).await.contains("Invalid client_id"));
}
