//! One case of a test file, and how it is run.

use anyhow::{Context, Result, ensure};
use hostmark_webhook::{Field, FieldPath, Kind, Phase, Reply};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;

use super::expect::{Expect, value_at};
use crate::{
    cli::offline::{Offline, Request},
    config::Config,
    input::{Identity, Lines},
};

/// The fields that hostmark stamps in the kinds that have them.
const STAMPED: [Field; 4] = [Field::Host, Field::SecretName, Field::Issuer, Field::ClientId];
/// What else it may set in an app.
const SET_IN_METADATA: [&str; 2] = ["metadata.name", "metadata.finalizers"];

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
    /// Refuses to expect null at a path where nothing could be, because a misspelt one would pass.
    pub fn check_absent(&self, path: &str, config: &Config) -> Result<()> {
        let identity = Identity::of(&self.object);
        let could_be_set = match identity.among(&config.kinds) {
            // A case may show that its kind does not get a stamp which other kinds do.
            Some(kind) => SET_IN_METADATA.contains(&path) || holds_stamp(path, kind, |_| true),
            // An object that is no route either fails when the case runs, with a better message.
            None => identity.among_routes(&config.routes).is_none(),
        };
        let mut inputs = self.old.iter().chain([&self.object]);
        ensure!(
            could_be_set || inputs.any(|object| value_at(object, path).is_some()),
            "null at {path:?} asserts nothing, because hostmark stamps no such field and the \
             case's object has none; correct the path"
        );
        Ok(())
    }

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
        let expects_no_stamp = identity.among(&config.kinds).is_some_and(|kind| {
            self.expect.absent_fields().any(|path| holds_stamp(path, kind, |it| kind.has(it)))
        });
        ensure!(
            !offline.skips(&identity, tenant) || expects_no_stamp,
            "{identity} is not reviewed: its Namespace {tenant:?} is outside namespaceSelector; if \
             that is what the case shows, expect a stamped field to be null"
        );
        let request = Request { resource, tenant, old: self.old.as_ref(), user: &self.user };
        offline.write(object, &request)
    }
}

/// Whether `path` is that of a stamp, or of an object around one. A field counts if it is `in_use`.
fn holds_stamp(path: &str, kind: &Kind, in_use: impl Fn(Field) -> bool) -> bool {
    let fields = STAMPED.into_iter().filter(|field| in_use(*field)).map(|field| kind.path(field));
    let is_inside = |stamp: &FieldPath| {
        let mut keys = stamp.keys();
        path.split('.').all(|key| keys.next() == Some(key))
    };
    fields.chain(kind.delivery_stamps()).any(is_inside)
}

fn reviewed_kinds(config: &Config) -> String {
    let apps = config.kinds.iter().map(|it| format!("{} of {}/{}", it.kind, it.group, it.version));
    let routes = config.routes.kinds.iter().map(|route| route.kind().to_owned());
    apps.chain(routes).collect::<Vec<_>>().join(", ")
}
