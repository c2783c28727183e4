//! The `shootAuth` section of the config: the gardens, and which namespaces may use which projects.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::input::Name;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Runs the controller of `ShootAuthentication`.
    pub enabled: bool,
    /// The garden clusters.
    #[schemars(extend("default" = []))]
    pub gardens: Vec<Garden>,
}

/// A garden cluster, which is where Gardener keeps its Shoots.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Garden {
    /// A unique name, to which `gardenRef` refers.
    pub name: Name,
    /// The garden's kubeconfig file.
    pub kubeconfig: PathBuf,
    /// Who may configure which Shoots.
    #[serde(default)]
    #[schemars(extend("default" = []))]
    grants: Vec<Grant>,
}

/// Allows the objects in one namespace of the home cluster to configure the Shoots in some
/// namespaces of a garden.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Grant {
    /// A namespace of the home cluster.
    namespace: Name,
    /// The garden's namespaces whose Shoots the objects in that namespace may configure.
    garden_namespaces: Vec<Name>,
}

/// A Gardener project, identified by its garden's name and its namespace there.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Project {
    pub garden: String,
    pub namespace: String,
}

impl Config {
    pub fn check(&self) -> Result<()> {
        for (index, Garden { name, .. }) in self.gardens.iter().enumerate() {
            let is_repeated = self.gardens[..index].iter().any(|other| other.name == *name);
            ensure!(!is_repeated, "shootAuth.gardens: two gardens are named {}", &**name);
        }
        Ok(())
    }

    /// Pairs each namespace of the home cluster with each project that it may configure.
    pub(super) fn granted(&self) -> impl Iterator<Item = (&str, Project)> {
        self.gardens.iter().flat_map(Garden::granted)
    }

    /// Whether the objects in `namespace` may configure the Shoots of `project`.
    pub(super) fn grants(&self, namespace: &str, project: &Project) -> bool {
        self.granted().any(|(grantee, granted)| grantee == namespace && granted == *project)
    }
}

impl Garden {
    /// Returns the name by which logs, metrics and messages refer to this garden's cluster.
    pub(super) fn cluster_name(&self) -> String {
        format!("garden/{}", &*self.name)
    }

    /// Pairs each namespace of the home cluster with each project here that it may configure.
    pub(super) fn granted(&self) -> impl Iterator<Item = (&str, Project)> {
        self.grants.iter().flat_map(|grant| {
            grant.garden_namespaces.iter().map(|namespace| {
                let project =
                    Project { garden: self.name.to_string(), namespace: namespace.to_string() };
                (&*grant.namespace, project)
            })
        })
    }
}
