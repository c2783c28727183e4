//! One attempt at a decision: gathers the facts that are in memory, asks the decision, and names the
//! read from the cluster that is missing, if any.

use std::{collections::BTreeMap, time::Instant};

use super::{Admission, live::LiveRead};
use crate::{
    decision::{
        Decision, Outcome, Phase,
        app::App,
        conflicts::Holder,
        decide,
        facts::{Facts, Holders, LiveReads, MissingFact, Namespace},
        routes::{self, RouteWrite},
        scale,
        write::Write,
    },
    kinds::{Labels, routes::RouteKind, rules::Allowance},
    names::NameSuffix,
    wire::{
        json::{Index, Json},
        refusal::{Reason, Refusal},
        request::{self, Operation, Request},
    },
};

/// One attempt at answering a request about a configured kind.
#[derive(Clone, Copy)]
pub struct Review<'a> {
    pub request: &'a Request<'a>,
    /// The position of the request's kind among the configured kinds, which the routes follow.
    pub position: usize,
    pub allowance: Allowance,
    pub phase: Phase,
    pub live: &'a LiveReads,
}

impl Admission {
    /// Calls `decide` with the request's Namespace.
    ///
    /// The cache may be behind. So a Namespace is read if it is missing there, and before its cached
    /// labels make the webhook skip or refuse a write.
    pub(super) fn in_namespace(
        &self,
        Review { request, position, live, .. }: Review<'_>,
        decide: impl FnOnce(Namespace<'_>) -> Result<Outcome, LiveRead>,
    ) -> Result<Outcome, LiveRead> {
        let rules = self.kinds.get(position).map(|kind| &kind.rules);
        let rules = rules.filter(|rules| rules.reads_namespace());
        if !self.reads_labels() && rules.is_none() || request.namespace.is_empty() {
            return decide(Namespace::Absent);
        }
        let read = || LiveRead::Namespace(request.namespace.to_string());
        let cached = self.cached_labels(&request.namespace);
        let namespace = match (&live.namespace, &cached) {
            (Some(Ok(Some(labels))), _) | (_, Some(labels)) => Namespace::Labelled(labels),
            (Some(Ok(None)), None) => Namespace::Absent,
            (Some(Err(cause)), None) => Namespace::Unreadable(cause),
            (None, None) => return Err(read()),
        };
        let outcome = decide(namespace)?;
        let Decision { rests_on_labels, refusals, .. } = outcome.so_far();
        let may_rest_on_it = |refusal: &Refusal| {
            self.reads_labels() && refusal.reason.may_rest_on_labels()
                || rules.is_some_and(|rules| rules.rests_on_namespace(refusal))
        };
        let is_doubtful = *rests_on_labels || refusals.iter().any(may_rest_on_it);
        if is_doubtful && live.namespace.is_none() { Err(read()) } else { Ok(outcome) }
    }

    pub(super) fn cached_labels(&self, namespace: &str) -> Option<Labels> {
        self.namespaces.as_ref()?.labels_of(namespace)
    }

    /// Whether the apps of a Namespace are reviewed. Those of an unknown one are.
    pub(super) fn selects(&self, namespace: Namespace<'_>) -> bool {
        !matches!(namespace, Namespace::Labelled(labels) if !self.namespace_selector.matches(labels))
    }

    /// Decides on a write of an app, of one of its subresources, or of a route.
    pub(super) fn decide(
        &self,
        review: Review<'_>,
        namespace: Namespace<'_>,
    ) -> Result<Outcome, LiveRead> {
        if let Some(route) = review.position.checked_sub(self.kinds.len()) {
            return Ok(self.decide_route(review, self.routes.kinds[route], namespace));
        }
        if !self.selects(namespace) {
            return Ok(Decision { rests_on_labels: true, ..Decision::default() }.into());
        }
        if review.request.sub_resource == "scale" {
            return self.decide_scale(review, namespace);
        }
        self.decide_app(review, namespace)
    }

    fn decide_route(
        &self,
        review: Review<'_>,
        kind: RouteKind,
        namespace: Namespace<'_>,
    ) -> Outcome {
        let (request, settings) = (review.request, self.settings());
        let (new, old) = match objects_of(request) {
            Ok(objects) => objects,
            Err(refusal) => return refusal.into(),
        };
        let (other_hosts, is_selected) = (self.routes.other_hosts, self.selects(namespace));
        let write = RouteWrite {
            settings: &settings,
            kind,
            other_hosts,
            request,
            namespace,
            is_selected,
            new,
            old,
        };
        routes::decide(write, review.phase, NameSuffix::random())
    }

    fn decide_app(
        &self,
        review: Review<'_>,
        namespace: Namespace<'_>,
    ) -> Result<Outcome, LiveRead> {
        let Review { request, position, allowance, phase, live } = review;
        let kind = &self.kinds[position];
        let (new, old) = match objects_of(request) {
            Ok((new, old)) => (App::read(new, kind), old.map(|old| App::read(old, kind))),
            Err(refusal) => return Ok(refusal.into()),
        };
        // An app that was stored too deep, through `status` or before hostmark came, stays editable.
        let is_too_deep = new.object.is_too_deep();
        if is_too_deep && !old.as_ref().is_some_and(|old| old.object.is_too_deep()) {
            return Ok(request::too_deep().into());
        }

        let settings = self.settings();
        let write =
            Write { settings: &settings, kind, request, namespace, new: &new, old: old.as_ref() };
        let outcome = self.with_facts(allowance, live, |facts| decide(write, phase, facts));
        let mut outcome = outcome.map_err(|app| LiveRead::App(position, app))?;
        if is_too_deep {
            outcome.warn(request::too_deep().to_string());
        }
        Ok(outcome)
    }

    /// Decides on a write of `scale`, whose review has the new count but not the app.
    fn decide_scale(
        &self,
        review: Review<'_>,
        namespace: Namespace<'_>,
    ) -> Result<Outcome, LiveRead> {
        let Review { request, position, allowance, live, .. } = review;
        let kind = &self.kinds[position];
        let (Some(path), Some(scale)) = (&kind.scale, request.object) else {
            return Ok(missing("request.object").into());
        };
        let json = match &live.app {
            Some(Ok(Some(json))) => json,
            // The API server will not find the app either.
            Some(Ok(None)) => return Ok(Decision::default().into()),
            Some(Err(cause)) => {
                let text = format!("cannot be checked without the stored app: {cause}; try again");
                return Ok(Reason::Unreadable.at(path.as_str(), text).into());
            }
            None => {
                let namespace = request.namespace.to_string();
                let name = App::read(scale, kind).name.unwrap_or_default().into_owned();
                let app =
                    Holder { tenant: namespace.clone(), namespace, kind: kind.qualified(), name };
                return Err(LiveRead::App(position, app));
            }
        };
        let Ok(index) = Index::of(json) else { return Ok(missing("the stored app").into()) };
        let (app, settings) = (App::read(index.root(), kind), self.settings());
        let stored =
            Write { settings: &settings, kind, request, namespace, new: &app, old: Some(&app) };
        let decide = |facts: &Facts<'_>| {
            Ok(scale::decide(stored, path, scale::count_of(scale), facts).into())
        };
        self.with_facts(allowance, live, decide).map_err(|app| LiveRead::App(position, app))
    }

    /// Calls `ask` with the facts of this moment. If it names a missing fact that is in memory,
    /// `ask` is called again with that fact. The error is an app to read from the cluster.
    pub(super) fn with_facts<T>(
        &self,
        allowance: Allowance,
        live: &LiveReads,
        ask: impl Fn(&Facts<'_>) -> Result<T, MissingFact>,
    ) -> Result<T, Holder> {
        let mut facts = Facts {
            name_suffix: NameSuffix::random(),
            rule_limits: allowance.starting(Instant::now),
            holders: BTreeMap::new(),
            live,
        };
        loop {
            match ask(&facts) {
                Ok(answer) => return Ok(answer),
                Err(MissingFact::StoredApp(app)) => return Err(app),
                Err(MissingFact::HoldersOf(host)) => {
                    let holders = match &self.hosts {
                        Some(hosts) => hosts.holders(&host),
                        None => Holders::Unknown,
                    };
                    facts.holders.insert(host, holders);
                }
            }
        }
    }
}

/// Returns the object that a request sends and, on an update, the stored one.
fn objects_of<'a>(request: &Request<'a>) -> Result<(Json<'a>, Option<Json<'a>>), Refusal> {
    let new = required(request.object, "request.object")?;
    if request.operation != Operation::Update {
        return Ok((new, None));
    }
    Ok((new, Some(required(request.old_object, "request.oldObject")?)))
}

/// Refuses a request that lacks the object at `path`.
fn required<'a>(object: Option<Json<'a>>, path: &str) -> Result<Json<'a>, Refusal> {
    object.ok_or_else(|| missing(path))
}

fn missing(path: &str) -> Refusal {
    Reason::BadReview.at(path, "is missing; send the object under review")
}
