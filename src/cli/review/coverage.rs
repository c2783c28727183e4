//! Counts what a review covered, and finds the objects that it probably skipped by mistake.

use std::collections::HashSet;

use kube::core::ApiResource;
use serde_json::Value;
use strsim::osa_distance;

use super::{apps::Reviewer, is_app_or_route, is_review};
use crate::{
    cluster::{api_resource, app_resource, route_resource},
    config::Config,
    input::{Document, Identity, objects_mut},
    reconcile::Objects,
};

#[derive(Default)]
pub struct Coverage {
    pub reviewed: usize,
    pub skipped: usize,
    /// The signs of a mistake, which make `--strict` fail.
    pub doubts: Vec<String>,
    pub warnings: Vec<String>,
}

/// What decides whether an object is reviewed.
pub struct Scope<'a> {
    pub config: &'a Config,
    pub has_config_file: bool,
    /// The objects that the controllers have reviewed.
    pub by_controllers: &'a HashSet<Identity>,
    /// The webhook's part of the review, if the input has anything for it.
    pub reviewer: Option<&'a Reviewer<'a>>,
}

/// One object of the input.
struct Subject<'a> {
    origin: &'a str,
    /// The object or, for an `AdmissionReview`, what it is about.
    object: Identity,
    /// For an app or a route, the Namespace whose labels its review reads.
    namespace: Option<String>,
}

impl Scope<'_> {
    pub fn coverage(&self, documents: &mut [Document]) -> Coverage {
        let known = self.known_kinds();
        let mut coverage = Coverage::default();
        let mut subjects = Vec::new();
        for Document { origin, value, .. } in documents {
            let is_review = is_review(value);
            for value in objects_mut(value) {
                let object =
                    if is_review { self.subject_of(value) } else { Some(Identity::of(value)) };
                // A review without a subject is malformed, and its refusal says so.
                let Some(object) = object else {
                    coverage.reviewed += 1;
                    continue;
                };
                let reviewer = self.reviewer.filter(|_| is_app_or_route(&object, self.config));
                let namespace = reviewer.and_then(|reviewer| reviewer.namespace_of(value));
                subjects.push(Subject { origin, object, namespace });
            }
        }

        let in_use: HashSet<_> = subjects.iter().filter_map(|it| it.namespace.as_ref()).collect();
        for Subject { origin, object, namespace } in &subjects {
            let version = object.api_version.escape_debug();
            let line = |why| format!("{origin}: {object} of {version} is not reviewed: {why}");
            if let (Some(name), Some(Reviewer { offline, .. })) = (namespace, self.reviewer) {
                if offline.skips(object, name) {
                    coverage.skipped += 1;
                    let why = format!("its Namespace {name:?} is outside namespaceSelector");
                    coverage.warnings.push(line(why));
                    continue;
                }
                if offline.namespaces.lacks(name) {
                    coverage.warnings.push(format!(
                        "{origin}: {object}: its Namespace {name:?} is not among the inputs, so it \
                         counts as selected, with no labels"
                    ));
                }
            }
            if self.covers(object) || object.is("", "Namespace") && in_use.contains(&object.name) {
                coverage.reviewed += 1;
                continue;
            }
            coverage.skipped += 1;
            match self.doubt(object, &known) {
                Some(why) => coverage.doubts.push(line(why)),
                None => coverage.warnings.extend(self.siblings(object).map(line)),
            }
        }
        match (coverage.reviewed, coverage.skipped) {
            // This happens when the previous command of a pipeline has failed.
            (0, 0) => {
                coverage.doubts.push("the input holds no object, so nothing was reviewed".into());
            }
            (0, _) => coverage.doubts.push("nothing was reviewed".into()),
            _ => {}
        }
        coverage
    }

    fn covers(&self, object: &Identity) -> bool {
        is_app_or_route(object, self.config) || self.by_controllers.contains(object)
    }

    /// Lists the kinds that a user may have meant. The configured ones come first.
    fn known_kinds(&self) -> Vec<ApiResource> {
        let mut known: Vec<_> = self.config.kinds.iter().map(app_resource).collect();
        known.extend(self.config.routes.kinds.iter().copied().map(route_resource));
        known.push(api_resource("admission.k8s.io", "v1", "AdmissionReview", "admissionreviews"));
        for controller in self.config.all_controllers() {
            if let Objects::AtHome { resource, .. } = controller.reconciles().objects {
                known.push(resource);
            }
        }
        known
    }

    /// Says why a skipped object was probably meant to be reviewed, if it was.
    fn doubt(&self, object: &Identity, known: &[ApiResource]) -> Option<String> {
        if known.iter().any(|it| it.api_version == object.api_version && it.kind == object.kind) {
            return None;
        }
        let near = known.iter().filter(|known| is_near_miss(object, known));
        if let Some(meant) = near.min_by_key(|known| osa_distance(&object.kind, &known.kind)) {
            return Some(format!("did you mean {} of {}?", meant.kind, meant.api_version));
        }
        let group = object.group_and_version().0;
        let is_custom = group.contains('.') && !is_below(group, "k8s.io");
        (is_custom && !self.has_config_file)
            .then(|| "without --config, only the default kinds are known".to_owned())
    }

    /// Names the configured kinds in an object's group, from which its own may be missing.
    fn siblings(&self, object: &Identity) -> Option<String> {
        let group = object.group_and_version().0;
        let siblings = self.config.kinds.iter().filter(|kind| kind.group == group);
        let names: Vec<_> = siblings.map(|kind| kind.kind.as_str()).collect();
        (!names.is_empty())
            .then(|| format!("in {group}, the config knows only {}", names.join(", ")))
    }

    /// Returns what an `AdmissionReview` is about. For a write of `scale`, that is the app.
    fn subject_of(&self, review: &Value) -> Option<Identity> {
        let request = &review["request"];
        let scaled = self.config.kinds.iter().find(|kind| {
            kind.scale.is_some()
                && request["subResource"] == "scale"
                && request["resource"]["group"] == *kind.group
                && request["resource"]["resource"] == *kind.resource
        });
        let text = |field: &str| request["kind"][field].as_str();
        let (group, version, kind) = match scaled {
            Some(kind) => (&*kind.group, &*kind.version, &*kind.kind),
            None => (text("group")?, text("version")?, text("kind")?),
        };
        Some(Identity {
            api_version: format!("{group}/{version}").trim_start_matches('/').to_owned(),
            kind: kind.to_owned(),
            namespace: String::new(),
            name: request["name"].as_str().unwrap_or_default().to_owned(),
        })
    }
}

/// Whether both the kind and the group of an object resemble `known`. One alone is not enough, as
/// unrelated projects share kinds such as `Application`.
fn is_near_miss(object: &Identity, known: &ApiResource) -> bool {
    let (kind, api_version) = (object.kind.to_lowercase(), object.api_version.to_lowercase());
    let is_near_group = |group: &str| {
        is_misspelling(group, &known.group)
            || is_below(group, &known.group)
            || known.group.starts_with(&format!("{group}."))
            || group.contains('.') && is_below(&known.group, group)
    };
    let has_near_group = match api_version.split_once('/') {
        Some((group, _)) => is_near_group(group),
        // Either the version or the group is left out. A bare `v1` is Kubernetes' core group.
        None => is_near_group(&api_version) || api_version == known.version && api_version != "v1",
    };
    has_near_group && (kind == known.plural || is_misspelling(&kind, &known.kind.to_lowercase()))
}

/// Whether `word` is at most one slip of the keyboard away from `right`, or two if that is long.
fn is_misspelling(word: &str, right: &str) -> bool {
    osa_distance(word, right) <= if right.len() < 8 { 1 } else { 2 }
}

fn is_below(group: &str, domain: &str) -> bool {
    group.strip_suffix(domain).is_some_and(|labels| labels.ends_with('.'))
}
