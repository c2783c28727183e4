//! Reviews the apps and routes among the files, and tells the user of each warning and refusal.

use std::collections::HashMap;

use anyhow::Result;
use hostmark_webhook::{Phase, Tenancy};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;

use super::{Args, Format, Route, is_review};
use crate::{
    cli::offline::{Offline, Request, tenant_of},
    config::Config,
    input::{Document, Identity, objects_mut},
};

pub struct Reviewer<'a> {
    /// It knows the Namespaces among the files and the `--old` objects.
    pub offline: Offline,
    tenancy: Tenancy,
    tenant: Option<&'a str>,
    /// The objects from `--old`, by identity and tenant. It is `None` without that flag.
    stored: Option<HashMap<(Identity, String), Value>>,
}

impl<'a> Reviewer<'a> {
    pub fn new(args: &'a Args, config: &Config, objects: &[Value]) -> Result<Self> {
        let phase = match args.phase {
            Route::Mutate => Phase::Mutate,
            Route::Validate => Phase::Validate,
            Route::Admit => Phase::Admit,
        };
        let mut old = Vec::new();
        for mut document in Document::read_all(&args.old)? {
            old.extend(objects_mut(&mut document.value).into_iter().map(Value::take));
        }
        let offline = Offline::new(config, phase, &[&old, objects])?;

        let tenant = args.tenant.as_deref();
        let mut reviewer = Self { offline, tenancy: config.tenancy, tenant, stored: None };
        if !args.old.is_empty() {
            let stored = old.into_iter().map(|object| (reviewer.identity(&object), object));
            reviewer.stored = Some(stored.collect());
        }
        Ok(reviewer)
    }

    /// Names the Namespace in which an app or an `AdmissionReview` is judged, if its labels matter.
    pub fn namespace_of(&self, object: &Value) -> Option<String> {
        let name = if is_review(object) {
            object["request"]["namespace"].as_str()
        } else {
            self.tenant.or(object["metadata"]["namespace"].as_str())
        };
        name.filter(|name| self.offline.namespaces.is_needed() && !name.is_empty())
            .map(str::to_owned)
    }

    /// Reviews one document. Returns whether it is admitted, and the text to print for it.
    pub fn answer(
        &self,
        Document { origin, value, .. }: &mut Document,
        format: Format,
    ) -> Result<(bool, Option<String>)> {
        if is_review(value) {
            let reply = self.offline.answer(value);
            let text = Format::Json.render(&serde_json::from_slice(&reply.to_json())?)?;
            return Ok((reply.refusal().is_none(), Some(text)));
        }
        let mut admitted = true;
        for object in objects_mut(value) {
            admitted &= self.stamp(origin, object)?;
        }
        Ok((admitted, admitted.then(|| format.render(value)).transpose()?))
    }

    /// Returns the object's identity and the tenant that it names, or else the one from `--tenant`.
    fn identity(&self, object: &Value) -> (Identity, String) {
        let mut identity = Identity::of(object);
        if self.tenancy == Tenancy::Namespace {
            identity.namespace.clear();
        }
        let tenant = tenant_of(object, self.tenancy).or(self.tenant);
        (identity, tenant.unwrap_or_default().to_owned())
    }

    /// Stamps an object in place, and returns whether it is admitted.
    fn stamp(&self, origin: &str, object: &mut Value) -> Result<bool> {
        let key = self.identity(object);
        let (identity, own_tenant) = &key;
        let tell = |level, text: &str| eprintln!("{level}: {origin}: {identity}: {text}");
        let Some(resource) = self.offline.resource_of(identity) else { return Ok(true) };

        let tenant = self.tenant.unwrap_or(own_tenant);
        if tenant.is_empty() {
            tell("refused", "the manifest names no tenant; pass --tenant");
            return Ok(false);
        }
        if tenant != own_tenant {
            tell(
                "warning",
                &format!("reviewed for tenant {tenant:?}, not for its own, {own_tenant:?}"),
            );
        }
        if self.offline.skips(identity, tenant) {
            return Ok(true);
        }
        let old = self.stored.as_ref().and_then(|stored| stored.get(&key));
        if self.stored.is_some() && old.is_none() {
            tell("warning", "not among the --old objects, so reviewed as a create");
        }

        let request = Request { resource, tenant, old, user: &UserInfo::default() };
        let reply = self.offline.write(object, &request)?;
        for warning in reply.warnings() {
            tell("warning", warning);
        }
        Ok(reply.refusal().inspect(|refusal| tell("refused", refusal)).is_none())
    }
}
