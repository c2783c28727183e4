//! Decides whether an application that has a client's marker was made by hostmark.
//!
//! A marker is no secret, and GitLab lets anybody register an application without signing in. Such
//! an application is listed among the administrators' own, and no field says which is which. But
//! its maker chooses only the redirect URIs and the end of the name. GitLab makes it public, gives
//! it an MCP scope and no other, and starts its name with a label.
//!
//! None of this concerns a marker in a record, whose origin the provider has proven already.

use super::{client::Client, marker::Marker, secret::ClientSecret};
use crate::{
    api::oauth_client::Spec,
    idp::{Abilities, Client as Application, Registration},
};

/// The label with which GitLab starts the name of an application that anybody may have registered.
const GITLAB_LABEL: &str = "[Unverified Dynamic Application]";
/// The label with which hostmark starts a name if nothing else would show who made the application.
const OWN_LABEL: &str = "[hostmark] ";

/// What the listing alone shows about who made an application.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Only an administrator's token can have made it.
    Administrator,
    /// It is public, and has either GitLab's label or only MCP scopes. Doubting it keeps strangers
    /// out even if GitLab rewords the label, or lets them choose other scopes.
    Doubtful,
    /// It is in every listed respect what an anonymous caller gets.
    LikelyAnonymous,
}

impl Origin {
    pub fn of(application: &Application) -> Self {
        let Application { name, confidential, scopes, .. } = application;
        if application.record.is_some() {
            return Self::Administrator;
        }
        // A GitLab that lists no `confidential` is older than anonymous registration.
        if *confidential != Some(false) || name.starts_with(OWN_LABEL) {
            return Self::Administrator;
        }
        match (name.starts_with(GITLAB_LABEL), scopes.as_deref().map(are_all_for_mcp)) {
            (false, Some(false) | None) => Self::Administrator,
            (true, Some(true) | None) => Self::LikelyAnonymous,
            (true, Some(false)) | (false, Some(true)) => Self::Doubtful,
        }
    }
}

fn are_all_for_mcp(scopes: &[String]) -> bool {
    scopes.iter().all(|scope| scope.starts_with("mcp"))
}

/// Describes the application that a client should have.
pub fn registration(client: &Client, marker: &Marker, abilities: &Abilities) -> Registration {
    let Client { spec, renewal_request, .. } = client;
    Registration {
        client_id: marker.client_id(),
        name: name_to_create(spec, marker, abilities),
        redirect_uris: spec.redirect_uris.clone(),
        confidential: spec.confidential,
        scopes: Some(spec.scopes.clone()),
        record: marker.record(),
        renewal_request: renewal_request.clone(),
        issued_at: None,
    }
}

/// Returns the name to create a client's application with. It makes sure that the listing alone
/// proves the application's origin, even if the Secret is never written.
pub fn name_to_create(spec: &Spec, marker: &Marker, abilities: &Abilities) -> String {
    if abilities.keeps_records {
        return spec.display_name.trim().to_owned();
    }
    let name = marker.application_name(&spec.display_name);
    let looks_anonymous = name.starts_with(GITLAB_LABEL) || are_all_for_mcp(&spec.scopes);
    if looks_anonymous && !spec.confidential { format!("{OWN_LABEL}{name}") } else { name }
}

/// What the cluster knows of a client's application. It settles the origin of one that looks
/// anonymous and lacks hostmark's label, as those of earlier versions of hostmark can.
pub struct Evidence<'a> {
    pub display_name: Option<&'a str>,
    /// The client IDs in the Secret and in the status.
    pub client_ids: [Option<&'a str>; 2],
}

impl<'a> Evidence<'a> {
    pub fn of(client: &'a Client, secret: Option<&'a ClientSecret>) -> Self {
        let stored_id = secret.and_then(|secret| secret.client_id.as_deref());
        Self {
            display_name: Some(&client.spec.display_name),
            client_ids: [stored_id, client.status.client_id.as_deref()],
        }
    }

    /// Whether hostmark made this application, whose name ends with `marker`.
    pub fn proves(&self, application: &Application, marker: &Marker) -> bool {
        let has_id = self.client_ids.contains(&Some(&application.client_id));
        let has_name = || {
            self.display_name.is_some_and(|name| marker.application_name(name) == application.name)
        };
        match Origin::of(application) {
            Origin::Administrator => true,
            Origin::Doubtful => has_id || has_name(),
            Origin::LikelyAnonymous => has_id && has_name(),
        }
    }
}
