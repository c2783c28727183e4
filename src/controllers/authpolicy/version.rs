//! Tells the versions of `MaaS` apart, by the resources that the API server serves.

use std::{fmt, future::pending, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::sleep;

use super::{Config, resources};
use crate::cluster::{Cluster, Error};

/// Discovery cannot be watched, and a watch of CRDs would need permission to read all of them.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

/// The versions of `MaaS` that this controller treats differently. Their names start with a `v`, as
/// the project's tags do, so that YAML never reads one as a number.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Eq)]
pub enum MaasVersion {
    #[default]
    #[serde(rename = "v0.1.0")]
    V0_1_0,
    #[serde(rename = "v0.1.1")]
    V0_1_1,
    /// Its own controller keeps one `AuthPolicy` on the Gateway, and deletes those of models.
    #[serde(rename = "v0.2")]
    V0_2,
}

impl MaasVersion {
    /// Returns the version that the config names, or else the one that is installed.
    pub async fn in_use(config: &Config, home: &Cluster) -> Result<Option<Self>, Error> {
        match config.maas_version {
            Some(configured) => Ok(Some(configured)),
            None => Self::discover(home).await,
        }
    }

    /// Asks the API server which version is installed. Returns `None` if none is.
    pub async fn discover(home: &Cluster) -> Result<Option<Self>, Error> {
        let policies = resources::policies();
        let served = home.discover(&policies.group, &policies.version).await?;
        let plurals: Vec<_> = served.iter().map(|resource| resource.name.as_str()).collect();
        Ok(Self::serving(&plurals))
    }

    /// Every version calls its API `v1alpha1`, so only the resources that it adds give it away.
    fn serving(plurals: &[&str]) -> Option<Self> {
        if !plurals.contains(&"maasauthpolicies") {
            None
        } else if plurals.contains(&"aitenants") {
            Some(Self::V0_2)
        } else if plurals.contains(&"tenants") {
            Some(Self::V0_1_1)
        } else {
            Some(Self::V0_1_0)
        }
    }

    /// Like [`in_use`](Self::in_use), but retries until the API server gives a clear answer. A
    /// wrong guess would rewrite every `AuthPolicy`, and move some to other routes.
    pub async fn wait_for_answer(config: &Config, home: &Cluster) -> Option<Self> {
        let mut last_logged = None;
        loop {
            match Self::in_use(config, home).await {
                Ok(version) => return version,
                Err(error) if last_logged == Some(error.class()) => {}
                Err(error) => {
                    last_logged = Some(error.class());
                    tracing::warn!(%error, "{}", discovery_failure(&error));
                }
            }
            sleep(DISCOVERY_INTERVAL).await;
        }
    }

    /// Waits until another version than `known` is in use, and returns it.
    pub async fn wait_for_change(
        known: Option<Self>,
        config: &Config,
        home: &Cluster,
    ) -> Option<Self> {
        if config.maas_version.is_some() {
            return pending().await;
        }
        loop {
            sleep(DISCOVERY_INTERVAL).await;
            let found = Self::wait_for_answer(config, home).await;
            if found != known {
                return found;
            }
        }
    }
}

impl fmt::Display for MaasVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V0_1_0 => "v0.1.0",
            Self::V0_1_1 => "v0.1.1",
            Self::V0_2 => "v0.2",
        })
    }
}

/// Describes a failed discovery and its cure.
pub fn discovery_failure(error: &Error) -> String {
    let (summary, cure) = (error.class().summary(), error.class().cure());
    format!(
        "cannot discover the version of MaaS: the home cluster {summary}; {cure}, or set authPolicy.maasVersion"
    )
}

#[cfg(test)]
mod tests {
    use super::{MaasVersion::*, *};

    #[test]
    fn the_newest_resource_that_is_served_names_the_version() {
        let rows: [(&[&str], _); 5] = [
            (&[], None),
            (&["maasmodelrefs", "tenants"], None),
            (&["maasauthpolicies", "maasmodelrefs"], Some(V0_1_0)),
            (&["maasauthpolicies", "tenants"], Some(V0_1_1)),
            (&["aitenants", "maasauthpolicies", "tenants"], Some(V0_2)),
        ];
        for (plurals, expected) in rows {
            assert_eq!(MaasVersion::serving(plurals), expected, "{plurals:?}");
        }
    }
}
