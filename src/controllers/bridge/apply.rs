//! Makes the writes of an app's plans.

use std::{collections::BTreeMap, hash::Hash};

use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    accounts,
    app::LoginMode,
    content::Content,
    copy::{
        self, ADOPTED, CopyOwnership, DELIVERY, ISSUED, PLACED_AS, PLACED_IN, SERVICE_ACCOUNTS,
        SecretCopy,
    },
    fleet::RuntimeCluster,
    observe::DeliveryReconciler,
    pass::{AppReconciler, Planned, Work},
    plan::{
        ClientWrite, CopyUpdate, Snapshot, Step, accounts_to_record, is_delivered, lacks_client,
    },
    status::{self, Outcome},
};
use crate::{
    cluster::{Error, Metadata, RawObject},
    reconcile::{
        Write, WriteError,
        consumers::{self, RESTART_PENDING},
        record_warning,
    },
};

/// Why a plan was not carried out to its end.
pub enum ApplyError {
    /// A write failed in a way that the app's condition should report.
    Report(Outcome),
    /// The snapshot is out of date, or the app could not be written. The condition stays as it is.
    Retry(Error),
}

impl ApplyError {
    /// Returns the fault to report, or fails if there is none.
    pub fn into_outcome(self) -> Result<Outcome, Error> {
        match self {
            Self::Report(fault) => Ok(fault),
            Self::Retry(error) => Err(error),
        }
    }
}

impl AppReconciler<'_> {
    /// Takes every step but the removal of the finalizer. A delivery whose step fails gets that
    /// fault as its outcome, and holds up no other.
    pub async fn apply(
        &self,
        cluster: Option<&RuntimeCluster>,
        work: &mut Work,
    ) -> Result<(), Error> {
        if work.steps().any(|step| *step == Step::AddFinalizer)
            && let Some(fault) = self.set_finalizer(work, true).await?
        {
            for planned in &mut work.deliveries {
                if planned.plan.steps.contains(&Step::AddFinalizer) {
                    planned.fail(fault.clone());
                }
            }
        }
        let Some(cluster) = cluster else { return Ok(()) };
        self.apply_on(cluster, &mut work.deliveries, Some(&work.object)).await
    }

    /// Takes the steps that concern `cluster`. `object` is the app, if it was read.
    pub async fn apply_on(
        &self,
        cluster: &RuntimeCluster,
        deliveries: &mut [Planned],
        object: Option<&RawObject>,
    ) -> Result<(), Error> {
        let (mut result, mut has_namespace) = (Ok(()), false);
        for planned in deliveries {
            let delivery = self.delivery(cluster, planned.snapshot.delivery);
            match delivery.apply(planned, object, &mut has_namespace).await {
                Ok(()) => {}
                Err(ApplyError::Report(fault)) => planned.fail(fault),
                Err(ApplyError::Retry(error)) => result = Err(error),
            }
        }
        result
    }

    /// Removes the finalizer. A fault becomes the outcome of the first delivery.
    pub async fn release(&self, work: &mut Work) -> Result<(), Error> {
        let mut fault = None;
        // The app may have a client although no cluster of the fleet is left to delete it.
        if self.reconciler.fleet.is_configured && work.app.login_mode == LoginMode::Platform {
            fault = self.write_client(&ClientWrite::Delete, &work.app, None).await.err();
        }
        if fault.is_none() {
            fault = self.set_finalizer(work, false).await?;
        }
        if let Some((fault, first)) = fault.zip(work.deliveries.first_mut()) {
            first.fail(fault);
        }
        Ok(())
    }

    /// Replaces `work.object` with the result, or returns the fault to report.
    async fn set_finalizer(
        &self,
        work: &mut Work,
        present: bool,
    ) -> Result<Option<Outcome>, Error> {
        let (apps, finalizer) = (self.apps(), self.controller.config.finalizer());
        let error = match self.writes().set_finalizer(&apps, &work.object, finalizer, present).await
        {
            Ok(stored) => {
                work.object = stored;
                return Ok(None);
            }
            Err(WriteError::Undone(undone)) => return Ok(Some(Outcome::Undone(undone))),
            Err(WriteError::Failed(error)) => error,
        };
        match error.code() {
            None | Some(404 | 409) => Err(error),
            Some(code) => {
                tracing::warn!(instance = %self.key, %error, "cannot change the finalizers");
                Ok(Some(Outcome::FinalizerRefused { code, class: error.class() }))
            }
        }
    }
}

/// What the writes of one delivery are made from.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    snapshot: &'a Snapshot,
    content: Option<&'a Content>,
    app: Option<&'a RawObject>,
}

impl DeliveryReconciler<'_> {
    /// Takes the steps in order until one fails. `has_namespace` says whether another delivery has
    /// just created the namespace.
    async fn apply(
        &self,
        planned: &Planned,
        app: Option<&RawObject>,
        has_namespace: &mut bool,
    ) -> Result<(), ApplyError> {
        let Planned { snapshot, content, plan, .. } = planned;
        let wanted = Wanted { snapshot, content: content.as_deref(), app };
        // A restart needs its copy's latest version and token, which an earlier step may change.
        let mut copies = BTreeMap::new();
        if let Ok(runtime) = &snapshot.runtime {
            for copy in runtime.target.iter().chain(&runtime.earlier) {
                copies.insert(copy.name.clone(), copy.clone());
            }
        }
        for step in &plan.steps {
            let mut written = None;
            match step {
                Step::AddFinalizer | Step::RemoveFinalizer => {}
                Step::Client(write) => {
                    let secret = wanted.content.and_then(Content::client_secret);
                    let written = self.parent.write_client(write, &snapshot.app, secret).await;
                    written.map_err(ApplyError::Report)?;
                }
                Step::CreateNamespace => {
                    if !*has_namespace {
                        self.logged("creating the namespace", self.create_namespace().await)?;
                    }
                    *has_namespace = true;
                }
                Step::CreateCopy => {
                    let accounts: Vec<_> = snapshot.account_names().cloned().collect();
                    let secret = self.new_copy(&self.copy_name, &accounts, wanted);
                    let result = self.create_copy(&secret, wanted).await;
                    written = Some(self.logged("creating the Secret", result)?);
                }
                Step::UpdateCopy(update) => {
                    let result = self.update_copy(update, wanted).await;
                    written = Some(self.logged("updating the Secret", result)?);
                }
                Step::ReplaceCopy(update) => {
                    let result = self.replace_copy(update, wanted).await;
                    written = Some(self.logged("replacing the Secret", result)?);
                }
                Step::AddToAccount(name) | Step::RemoveFromAccount(name) => {
                    let result = self
                        .edit_account(name, matches!(step, Step::AddToAccount(_)), wanted)
                        .await;
                    self.logged("updating the ServiceAccount", result)?;
                }
                Step::RestartConsumers(name) => {
                    if let Some(copy) = copies.get(name) {
                        self.restart_consumers(copy, wanted).await?;
                    }
                }
                Step::DeleteCopy(copy) => {
                    let write = self.copy_write(&copy.namespace, &copy.name, "deleted");
                    let request = self.parent.reconciler.delete_copy(self.cluster, copy);
                    self.logged("deleting the Secret", write.send(request, |()| true).await)?;
                }
            }
            copies.extend(written.map(|copy| (copy.name.clone(), copy)));
        }
        Ok(())
    }

    /// Logs the result of a write to the cluster, and decides what its failure means.
    pub fn logged<T>(
        &self,
        doing: &'static str,
        result: Result<T, WriteError>,
    ) -> Result<T, ApplyError> {
        match result {
            Ok(written) => {
                let (cluster, delivery) =
                    (&*self.cluster.handle.name, self.id.name(self.parent.kind()));
                tracing::info!(instance = %self.key, cluster, delivery, "done {doing}");
                Ok(written)
            }
            Err(WriteError::Undone(undone)) => Err(ApplyError::Report(Outcome::Undone(undone))),
            Err(WriteError::Failed(error)) if error.is_conflict() => Err(ApplyError::Retry(error)),
            Err(WriteError::Failed(error)) => {
                Err(ApplyError::Report(self.runtime_fault(doing, &error)))
            }
        }
    }

    pub async fn create_namespace(&self) -> Result<(), WriteError> {
        let labels = self.controller.config.labels(&self.key.tenant);
        let metadata = ObjectMeta {
            name: Some(self.namespace.to_owned()),
            labels: Some(labels.clone()),
            ..ObjectMeta::default()
        };
        let namespace = Namespace { metadata, ..Namespace::default() };
        let has_labels =
            |stored: &Namespace| labels.iter().all(|(key, value)| stored.label(key) == Some(value));
        let namespaces = self.cluster.handle.all::<Namespace>();
        let write = self.parent.writes().to(&namespaces, self.namespace, "the metadata", ());
        write.send(namespaces.create(&namespace), has_labels).await.map(drop)
    }

    /// Prepares a write of one of the delivery's copies.
    fn copy_write(&self, namespace: &str, name: &str, intent: impl Hash) -> Write<'_> {
        self.parent.writes().to(&self.secrets(namespace), name, "the content", intent)
    }

    /// Prepares the write that makes the copy of this name what is `wanted`.
    fn delivery(&self, name: &str, wanted: Wanted<'_>) -> Write<'_> {
        let snapshot = wanted.snapshot;
        // Until the provider has the client, each try may draw another secret.
        let digest = snapshot.source.as_ref().ok().filter(|_| !lacks_client(snapshot));
        let intent = (snapshot.app.revision, snapshot.is_issued(), digest, &snapshot.secret_type);
        self.copy_write(self.namespace, name, intent)
    }

    /// Sends a create or a patch of the copy, and checks that it leaves no other due.
    async fn deliver(
        &self,
        name: &str,
        wanted: Wanted<'_>,
        request: impl Future<Output = Result<Secret, Error>>,
    ) -> Result<SecretCopy, WriteError> {
        let read = |secret: &Secret| SecretCopy::read(secret, self.key, self.controller);
        let is_as_sent = |stored: &Secret| is_delivered(&read(stored), wanted.snapshot);
        Ok(read(&self.delivery(name, wanted).send(request, is_as_sent).await?))
    }

    fn new_copy(&self, name: &str, accounts: &[String], wanted: Wanted<'_>) -> Secret {
        let mut metadata = self.copy_metadata(name, accounts);
        if wanted.snapshot.is_issued() {
            metadata.annotations.get_or_insert_default().insert(ISSUED.into(), "true".into());
        }
        let data = wanted.content.map(Content::exposed);
        let type_ = wanted.content.and_then(|content| content.secret_type.clone());
        Secret { metadata, data, type_, ..Secret::default() }
    }

    async fn create_copy(
        &self,
        secret: &Secret,
        wanted: Wanted<'_>,
    ) -> Result<SecretCopy, WriteError> {
        let secrets = self.secrets(self.namespace);
        let created = self.deliver(secret.name(), wanted, secrets.create(secret)).await?;
        self.record_propagation();
        Ok(created)
    }

    async fn replace_copy(
        &self,
        update: &CopyUpdate,
        wanted: Wanted<'_>,
    ) -> Result<SecretCopy, WriteError> {
        let (old, secrets) = (&update.copy, self.secrets(self.namespace));
        let mut new = self.new_copy(&old.name, &accounts_to_record(old, wanted.snapshot), wanted);
        if update.set_restart_token {
            let annotations = new.metadata.annotations.get_or_insert_default();
            annotations.insert(RESTART_PENDING.into(), consumers::token());
        }
        // An API server checks an object before it finds the name taken. So a conflict shows that
        // the new copy will be accepted, and any other refusal leaves the old one in place.
        let request = async {
            match secrets.create(&new).await {
                Err(error) if error.is_conflict() => {}
                other => return other,
            }
            secrets.delete(&old.name, &old.uid, &old.resource_version).await?;
            secrets.create(&new).await
        };
        let created = self.deliver(&old.name, wanted, request).await?;
        self.record_propagation();
        if let Some(app) = wanted.app {
            let warning = status::replaced(&old.name, &self.cluster.handle.name);
            record_warning(&self.parent.tenant_cluster, app, &warning).await;
        }
        Ok(created)
    }

    async fn update_copy(
        &self,
        update: &CopyUpdate,
        wanted: Wanted<'_>,
    ) -> Result<SecretCopy, WriteError> {
        let (old, name) = (&update.copy, &update.copy.name);
        let accounts = accounts_to_record(old, wanted.snapshot);
        let mut changes = json!({"metadata": self.copy_metadata(name, &accounts), "data": {}});
        let annotations = &mut changes["metadata"]["annotations"];
        if old.ownership != CopyOwnership::Ours {
            // A copy with the default name must not have the one, nor a client secret the other.
            annotations[PLACED_AS] = json!(copy::placed_as(name, self.key));
            annotations[DELIVERY] = json!(self.id.annotation(self.parent.kind()));
        }
        if accounts.is_empty() && !old.service_accounts.is_empty() {
            annotations[SERVICE_ACCOUNTS] = Value::Null;
        }
        if old.ownership == CopyOwnership::Adoptable {
            annotations[ADOPTED] = "true".into();
        }
        let token = update.set_restart_token.then(consumers::token);
        if let Some(token) = &token {
            annotations[RESTART_PENDING] = token.as_str().into();
        }
        for key in &old.extra_keys {
            changes["data"][key] = Value::Null;
        }
        if let Some(content) = wanted.content.filter(|_| update.set_value) {
            for key in &old.replaced_keys {
                changes["data"][key] = Value::Null;
            }
            for (key, value) in content.exposed() {
                changes["data"][key] = json!(value);
            }
            // The annotation changes in the same write as the value, so that it can never be on a
            // tenant's own secret.
            changes["metadata"]["annotations"][ISSUED] =
                json!(wanted.snapshot.is_issued().then_some("true"));
        }

        let secrets = self.secrets(self.namespace);
        let request = secrets.patch(name, &old.resource_version, changes);
        let patched = self.deliver(name, wanted, request).await?;
        if update.set_value {
            self.record_propagation();
        }
        // The value has changed, so the restart is due even if a webhook has dropped the token.
        Ok(SecretCopy { restart_token: token.or(patched.restart_token), ..patched })
    }

    /// Builds the metadata that every copy has. It takes nothing from the source Secret, whose
    /// labels and annotations must not reach the runtime cluster.
    fn copy_metadata(&self, name: &str, accounts: &[String]) -> ObjectMeta {
        let owner = self.controller.installation.owner(self.key);
        let mut labels = self.controller.config.labels(&self.key.tenant);
        labels.extend(owner.labels());
        let annotations = [
            Some(owner.annotation()),
            Some((PLACED_IN, self.namespace.to_owned())),
            copy::placed_as(name, self.key).map(|name| (PLACED_AS, name.to_owned())),
            self.id.annotation(self.parent.kind()).map(|name| (DELIVERY, name.to_owned())),
            (!accounts.is_empty()).then(|| (SERVICE_ACCOUNTS, accounts.join(","))),
        ];
        let annotations = annotations.into_iter().flatten();
        ObjectMeta {
            name: Some(name.to_owned()),
            labels: Some(labels),
            annotations: Some(annotations.map(|(key, value)| (key.to_owned(), value)).collect()),
            ..ObjectMeta::default()
        }
    }

    async fn edit_account(
        &self,
        name: &str,
        present: bool,
        wanted: Wanted<'_>,
    ) -> Result<(), WriteError> {
        let (api, secret) = (self.accounts(), &self.copy_name);
        let request = async {
            if present {
                accounts::set_entry(&api, name, secret, true).await
            } else {
                accounts::remove_entry(&api, name, secret, !self.cluster.accounts.is_empty()).await
            }
        };
        let (part, intent) =
            (format!("the entry {secret}"), (wanted.snapshot.app.revision, present));
        let write = self.parent.writes().to(&api, name, &part, intent);
        write.send(request, |is_stored| *is_stored).await.map(drop)
    }

    async fn restart_consumers(
        &self,
        copy: &SecretCopy,
        wanted: Wanted<'_>,
    ) -> Result<(), ApplyError> {
        let SecretCopy { namespace, name, resource_version, restart_token, .. } = copy;
        let (Some(token), Some(consumers)) = (restart_token, self.controller.config.consumers())
        else {
            return Ok(());
        };
        let settled = self.delivery(name, wanted).ensure_settled(Instant::now());
        settled.map_err(|undone| ApplyError::Report(Outcome::Undone(undone)))?;
        let (writes, cluster) = (self.parent.writes(), &self.cluster.handle);
        let result =
            consumers.restart(writes, cluster, namespace, name, resource_version, token).await;
        let doing = match consumers {
            consumers::Consumers::Deployments => "restarting the Deployments that read the Secret",
            consumers::Consumers::All => "restarting the workloads that read the Secret",
        };
        self.logged(doing, result)
    }

    fn record_propagation(&self) {
        self.parent.reconciler.context.metrics.propagated(self.parent.queued_at.elapsed());
    }
}
