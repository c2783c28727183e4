//! The `oauth` section of the config, whose grants say which namespaces may have which clients.

use std::time::Duration;

use anyhow::Context;
use hostmark_webhook::names::is_dns_name;
use http::Uri;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    api::oauth_client::Spec,
    idp::{Providers, Purpose},
    input::{Name, checked_string, parse::duration_from},
};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_mins(1);

/// How many clients a namespace may have. The error names the part of a client that no grant
/// covers, as in `the scope "api"`.
pub(super) type Allowance = Result<usize, String>;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Runs the controller of `OAuthClient`.
    pub enabled: bool,
    /// How often to list each identity provider's clients. At least `1s`.
    #[schemars(extend("default" = format!("{}s", DEFAULT_POLL_INTERVAL.as_secs())))]
    poll_interval: Option<Interval>,
    /// Which namespaces may create which clients.
    #[schemars(extend("default" = []))]
    grants: Vec<Grant>,
}

/// A duration of at least one second.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Interval(Duration);

impl TryFrom<String> for Interval {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        duration_from(1)(&text).map(Self)
    }
}

/// An administrator's permission for some namespaces to have clients in one provider.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Grant {
    /// The name of a `gitlab` or `keycloak` identity provider.
    provider: Name,
    /// The exact names of the namespaces that get this grant.
    namespaces: Vec<Name>,
    /// The scopes that their clients may request.
    scopes: Vec<Scope>,
    /// The hosts that redirect URIs may have: an exact name, or `*.example.com`.
    redirect_hosts: Vec<HostPattern>,
    /// The most clients that each of the namespaces may have. The default is no limit.
    max_clients: Option<usize>,
}

checked_string!(
    Scope,
    |scope| !scope.is_empty() && !scope.contains(char::is_whitespace),
    "one scope, such as openid"
);
checked_string!(
    HostPattern,
    |host| is_dns_name(host.strip_prefix("*.").unwrap_or(host)),
    "a host, or *. and a domain"
);

impl Config {
    pub fn poll_interval(&self) -> Duration {
        self.poll_interval.map_or(DEFAULT_POLL_INTERVAL, |interval| interval.0)
    }

    pub(super) fn granted_namespaces(&self) -> impl Iterator<Item = &str> {
        self.grants.iter().flat_map(|grant| &grant.namespaces).map(|name| &**name)
    }

    /// Checks that every grant names a provider that can serve it.
    pub fn check(&self, providers: &Providers) -> anyhow::Result<()> {
        for grant in &self.grants {
            providers.named(&grant.provider, Purpose::OAuthClients).context("oauth.grants")?;
        }
        Ok(())
    }

    /// Decides whether a namespace may have this client. A single grant must cover the whole of it,
    /// so that a tenant cannot combine the scopes of one grant with the hosts of another.
    ///
    /// If several grants cover the client, the highest limit counts. If none does, the error is
    /// that of the namespace's first grant for the provider.
    pub(super) fn allowance(&self, namespace: &str, spec: &Spec) -> Allowance {
        let provider = &spec.provider_ref.name;
        let grants = self.grants.iter().filter(|grant| grant.applies_to(provider, namespace));
        let mut allowances = grants.map(|grant| grant.allowance(spec));
        if let Some(highest) = allowances.clone().filter_map(Result::ok).max() {
            return Ok(highest);
        }
        allowances.next().unwrap_or_else(|| Err(format!("the provider {provider:?}")))
    }
}

impl Grant {
    fn applies_to(&self, provider: &str, namespace: &str) -> bool {
        &*self.provider == provider && self.namespaces.iter().any(|name| &**name == namespace)
    }

    fn allowance(&self, spec: &Spec) -> Allowance {
        if let Some(scope) = spec.scopes.iter().find(|scope| !self.allows_scope(scope)) {
            return Err(format!("the scope {scope:?}"));
        }
        if let Some(uri) = spec.redirect_uris.iter().find(|uri| !self.allows_redirect(uri)) {
            return Err(format!("the redirect URI {uri:?}"));
        }
        Ok(self.max_clients.unwrap_or(usize::MAX))
    }

    fn allows_scope(&self, scope: &str) -> bool {
        self.scopes.iter().any(|granted| &**granted == scope)
    }

    fn allows_redirect(&self, uri: &str) -> bool {
        // Others must see the same host as this parser does. GitLab splits a URI at white space,
        // and browsers read `\` and `@` in their own way.
        if uri.contains(|c: char| !c.is_ascii_graphic() || matches!(c, '\\' | '@' | '#')) {
            return false;
        }
        let Ok(uri) = uri.parse::<Uri>() else { return false };
        let host = uri.host().unwrap_or_default();
        let is_secure = match uri.scheme_str() {
            Some("https") => true,
            Some("http") => matches!(host, "localhost" | "127.0.0.1"),
            _ => false,
        };
        let is_granted = self.redirect_hosts.iter().any(|pattern| pattern.matches_host(host));
        is_secure && is_dns_name(host) && is_granted
    }
}

impl HostPattern {
    fn matches_host(&self, host: &str) -> bool {
        match self.0.strip_prefix('*') {
            Some(suffix) => host.ends_with(suffix),
            None => host == self.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_granted_host_is_covered() {
        let grant = json!({"provider": "a", "namespaces": [], "scopes": [], "redirectHosts": ["*.example.com", "localhost"]});
        let grant: Grant = serde_json::from_value(grant).unwrap();
        for good in [
            "https://shop.example.com/cb?a=b",
            "https://a.b.example.com:8443",
            "http://localhost:8000/cb",
        ] {
            assert!(grant.allows_redirect(good), "{good}");
        }
        for bad in [
            "https://example.com",
            "https://evilexample.com",
            "https://a.example.com.evil.org",
            "https://a.example.com@evil.org",
            "https://evil.org\\.example.com",
            "https://evil.org/.example.com",
            "https://a.example.com/ https://evil.org",
            "http://a.example.com",
            "a.example.com",
        ] {
            assert!(!grant.allows_redirect(bad), "{bad}");
        }
    }
}
