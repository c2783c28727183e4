//! A real oauth2-proxy in front of an app, and curl as the browser of its users.

use std::{fs, process::Command};

use serde_json::Value;
use tokio::net::TcpStream;

use crate::harness::{Pki, Scratch, aside, free_port, start_shared, tool, until};

pub struct Oauth2Proxy {
    host: String,
    address: String,
    dir: Scratch,
}

impl Oauth2Proxy {
    /// Starts one that knows only the stamps in an app's `spec` and the `secret` in its copy. The
    /// issuer's certificate must come from `pki`.
    pub async fn start(pki: &Pki, spec: &Value, secret: &str) -> Self {
        let [host, issuer, client] =
            [&spec["expose"]["fqdn"], &spec["oidc"]["issuerURL"], &spec["oidc"]["clientID"]]
                .map(|stamp| stamp.as_str().unwrap());
        let (pair, dir) = (pki.issue(host), Scratch::new());
        let address = format!("127.0.0.1:{}", free_port());
        let flags = [
            format!("--oidc-issuer-url={issuer}"),
            format!("--client-id={client}"),
            format!("--client-secret-file={}", dir.write("secret", secret)),
            format!("--redirect-url=https://{host}/oauth2/callback"),
            format!("--provider-ca-file={}", dir.write("ca.crt", pki.ca())),
            format!("--https-address={address}"),
            format!("--tls-cert-file={}", dir.write("app.crt", pair.certificate)),
            format!("--tls-key-file={}", dir.write("app.key", pair.key)),
            format!("--cookie-secret={:032x}", fastrand::u128(..)),
        ];
        let fixed = [
            "--provider=oidc",
            "--http-address=",
            "--upstream=static://200",
            "--email-domain=*",
            "--skip-provider-button",
            "--approval-prompt=auto",
        ];
        start_shared(&format!("proxy-{host}"), tool("oauth2-proxy").args(flags).args(fixed));
        until(async || TcpStream::connect(&address).await.is_ok()).await;
        Self { host: host.to_owned(), address, dir }
    }

    /// Replaces the mounted secret in one step, as a kubelet does.
    pub fn mount(&self, secret: &str) {
        fs::rename(self.dir.write("next", secret), self.dir.path("secret")).unwrap();
    }

    /// Visits the app with a new browser, and fills in the issuer's form if it shows one. Returns
    /// the last page, which reads `Authenticated` after a login.
    pub async fn sign_in(&self, form: &str) -> String {
        self.dir.write("cookies", "");
        let page = self.browse(&[&format!("https://{}/", self.host)]).await;
        let Some((_, action)) = page.split_once(" action=\"https://") else { return page };
        let action = action.split('"').next().unwrap().replace("&amp;", "&");
        self.browse(&["--data", form, &format!("https://{action}")]).await
    }

    /// Runs curl, with the app's host mapped to the proxy on loopback.
    pub async fn browse(&self, args: &[&str]) -> String {
        let (mut curl, jar) = (Command::new("curl"), self.dir.path("cookies"));
        curl.args(["--silent", "--show-error", "--location", "--http1.1", "--max-time", "60"])
            .args(["--noproxy", "*", "--cacert", &self.dir.path("ca.crt")])
            .args(["--cookie", &jar, "--cookie-jar", &jar])
            .args(["--connect-to", &format!("{}:443:{}", self.host, self.address)])
            .args(args);
        aside(curl).await.ok().to_owned()
    }
}
