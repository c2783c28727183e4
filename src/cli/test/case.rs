//! One case of a test file, and how it is run.

use anyhow::{Context, Result, ensure};
use hostmark_webhook::{Phase, Reply};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;

use super::expect::Expect;
use crate::{
    cli::offline::{Offline, Request},
    config::Config,
    input::{Identity, Lines},
};

/// A write, and the answer that it should get.
pub struct Case {
    pub name: String,
    pub lines: Lines,
    pub object: Value,
    pub old: Option<Value>,
    pub namespace: Option<Value>,
    pub tenant: String,
    pub user: UserInfo,
    pub expect: Expect,
}

impl Case {
    /// Returns each way in which the case fails, with the line that it is about.
    pub fn run(&self, config: &Config) -> Vec<(u64, String)> {
        let mut object = self.object.clone();
        match self.write(config, &mut object) {
            Ok(reply) => self.expect.compare(&reply, &object, self.lines.at(&["expect"])),
            Err(cause) => vec![(self.lines.line, format!("{cause:#}"))],
        }
    }

    /// Fails if nothing reviews the object, because the case would then pass whatever the rules say.
    fn write(&self, config: &Config, object: &mut Value) -> Result<Reply> {
        let offline = Offline::new(config, Phase::Admit, &[self.namespace.as_slice()])?;
        let (identity, tenant) = (Identity::of(object), self.tenant.as_str());
        let resource = offline.resource_of(&identity).with_context(|| {
            let (version, known) = (identity.api_version.escape_debug(), reviewed_kinds(config));
            format!("{identity} of {version} is not reviewed: the config has only {known}")
        })?;
        ensure!(
            !offline.skips(&identity, tenant) || self.expect.has_absent_field(),
            "{identity} is not reviewed: its Namespace {tenant:?} is outside namespaceSelector; if \
             that is what the case shows, expect a stamped field to be null"
        );
        let request = Request { resource, tenant, old: self.old.as_ref(), user: &self.user };
        offline.write(object, &request)
    }
}

fn reviewed_kinds(config: &Config) -> String {
    let apps = config.kinds.iter().map(|it| format!("{} of {}/{}", it.kind, it.group, it.version));
    let routes = config.routes.kinds.iter().map(|route| route.kind().to_owned());
    apps.chain(routes).collect::<Vec<_>>().join(", ")
}
