//! The redirect URI that an app's client and its gate may have.

use hostmark_webhook::{Holder, Labels, Login};

use super::{app::App, pass::AppReconciler, status::Outcome};

impl AppReconciler<'_> {
    /// Returns the redirect URI to the app's host, or the reason why it may have none, since
    /// authorization codes go to whoever holds the host. `labels` are those of its Namespace.
    ///
    /// A URI that `is_in_use` outlasts a changed label or a withdrawn grant, but not its base domain.
    pub fn redirect(
        &self,
        app: &App,
        labels: &Labels,
        is_in_use: impl Fn(&str) -> bool,
    ) -> Result<String, Outcome> {
        let (kind, key) = (self.kind(), self.key);
        let fault = if app.unselected { Outcome::NotSelected } else { Outcome::HostNotValid };
        let (Some(host), Ok(admission)) = (&app.host, &self.controller.admission) else {
            return Err(fault);
        };
        let (host, prefix) = (&host.name, host.prefix.as_deref());
        let path = kind.login.as_ref().map_or(Login::DEFAULT_CALLBACK_PATH, |it| &it.callback_path);
        let uri = format!("https://{host}{path}");
        let holder = Holder {
            tenant: key.tenant.to_string(),
            namespace: key.namespace.to_string(),
            kind: key.kind.to_string(),
            name: key.name.to_string(),
        };
        // The webhook has not checked that no other app holds the host of an unselected app.
        let is_valid =
            !app.unselected && admission.is_valid_host(kind, &holder, prefix, Some(labels), host);
        let is_retired = || !app.unselected && admission.is_retired_host(kind, &key.tenant, host);
        if is_valid || (is_in_use(&uri) && !is_retired()) { Ok(uri) } else { Err(fault) }
    }
}
