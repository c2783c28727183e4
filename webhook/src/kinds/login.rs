//! A kind's `login`: the gate that hostmark puts in front of each of its apps.

use schemars::JsonSchema;
use serde::Deserialize;

use super::SecretName;
use crate::names::{Template, is_dns_name};

/// The gate of a kind's apps, and the route that it guards.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Written")]
#[non_exhaustive]
#[schemars(with = "Written")]
pub struct Login {
    /// The name of the gate, which the controller checks.
    pub gate: String,
    /// The path on an app's host to which the identity provider sends a user back.
    pub callback_path: String,
    /// How the copy of the client secret that the gate reads is named.
    pub secret_name: SecretName,
    route: Template,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a login")]
struct Written {
    /// The gateway that signs users in: `envoyGateway`.
    gate: String,
    /// A template for the name of the app's `HTTPRoute`. It has `{name}` exactly once.
    #[schemars(extend("default" = "{name}"))]
    route: Option<Template>,
    /// The path of the redirect URI.
    #[schemars(extend("default" = Login::DEFAULT_CALLBACK_PATH))]
    callback_path: Option<String>,
}

impl Login {
    /// The path of the redirect URI, unless a kind's `login` has another.
    pub const DEFAULT_CALLBACK_PATH: &str = "/oauth2/callback";

    /// The name of the route of the app named `app`.
    pub fn route_of(&self, app: &str) -> String {
        self.route.render(|_| app)
    }
}

impl TryFrom<Written> for Login {
    type Error = String;

    fn try_from(Written { gate, route, callback_path }: Written) -> Result<Self, String> {
        let route = route.unwrap_or_else(|| Template::around("", "name", ""));
        route.allow_only(&["name"])?;
        if route.variables().count() != 1 || !is_dns_name(&route.render(|_| "a")) {
            return Err(format!(
                "\"{route}\" cannot name each app's route: write {{name}} once, among lower-case \
                 letters, digits, hyphens and dots"
            ));
        }
        let callback_path = callback_path.unwrap_or_else(|| Self::DEFAULT_CALLBACK_PATH.to_owned());
        if !is_plain_path(&callback_path) {
            return Err(format!(
                "{callback_path:?} cannot be the callbackPath: write a path such as {}, of \
                 letters, digits and -._~",
                Self::DEFAULT_CALLBACK_PATH
            ));
        }
        Ok(Self { gate, callback_path, secret_name: SecretName::ending_in("-login-client"), route })
    }
}

/// Whether a browser, a gateway and an identity provider all take `path` as it is written.
fn is_plain_path(path: &str) -> bool {
    let is_plain = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c))
    };
    path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_plain))
}
