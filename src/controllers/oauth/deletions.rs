//! Remembers the deletions that the controller saw begin and could not see through.
//!
//! An application without a client may have been retained, or its client may be waiting to be
//! restored from a backup. Nothing in the provider or on the cluster tells those from a leak. So only a
//! client that the watch saw go, while it was waiting for its application to be deleted, leaves an
//! orphan.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::client::Client;
use crate::reconcile::Key;

/// How long a provider is expected to carry out a create that it did not answer.
const LATE_CREATE: Duration = Duration::from_hours(1);

/// Says where a client that is gone may have left an application and a Secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Orphan {
    pub key: Key,
    pub provider: String,
    pub secret_name: String,
}

#[derive(Default)]
pub struct Deletions {
    /// The clients that are being deleted, and whose applications must go with them.
    begun: BTreeMap<Key, Orphan>,
    /// Those of `begun` that have gone since.
    orphans: BTreeMap<Key, Orphan>,
    /// When each client last had a create that may yet be carried out.
    unanswered_creates: BTreeMap<Key, Instant>,
}

impl Deletions {
    /// Takes note of a client as the watch delivers it.
    pub fn saw(&mut self, key: &Key, client: &Client) {
        self.orphans.remove(key);
        if !(client.is_terminating && client.cascades_deletion()) {
            self.begun.remove(key);
        } else if client.has_finalizer {
            let provider = client.provider_name().to_owned();
            let secret_name = client.spec.secret_name.clone();
            self.begun.insert(key.clone(), Orphan { key: key.clone(), provider, secret_name });
        }
    }

    /// Takes note that the watch has delivered a client's removal.
    pub fn saw_removal(&mut self, key: &Key) {
        self.orphans.extend(self.begun.remove_entry(key));
    }

    /// Forgets the clients that went while the watch was broken, because their `deletionPolicy` may
    /// have changed first.
    pub fn forget_unless(&mut self, exists: impl Fn(&Key) -> bool) {
        self.begun.retain(|key, _| exists(key));
    }

    pub fn create_went_unanswered(&mut self, key: &Key, now: Instant) {
        self.unanswered_creates.insert(key.clone(), now);
    }

    /// Forgets a client whose application and Secret have been deleted, unless a late create may
    /// still add an application.
    pub fn cleaned_up(&mut self, key: &Key, now: Instant) {
        self.unanswered_creates.retain(|_, sent| now < *sent + LATE_CREATE);
        if !self.unanswered_creates.contains_key(key) {
            self.begun.remove(key);
            self.orphans.remove(key);
        }
    }

    pub fn orphans(&self) -> &BTreeMap<Key, Orphan> {
        &self.orphans
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::oauth_client::DeletionPolicy;

    fn terminating() -> Client {
        Client { is_terminating: true, has_finalizer: true, ..Client::default() }
    }

    fn retained() -> Client {
        let mut client = terminating();
        client.spec.deletion_policy = DeletionPolicy::Retain;
        client
    }

    fn released() -> Client {
        Client { has_finalizer: false, ..terminating() }
    }

    #[test]
    fn only_a_deletion_that_was_seen_to_be_cut_short_leaves_an_orphan() {
        type Row = (&'static str, fn(&mut Deletions, &Key), bool);
        #[rustfmt::skip]
        let rows: Vec<Row> = vec![
            ("the finalizer was removed by force", |d, k| d.saw(k, &terminating()), true),
            ("another finalizer held it longer", |d, k| { d.saw(k, &terminating()); d.saw(k, &released()); }, true),
            ("it was released before it was deleted", |d, k| d.saw(k, &released()), false),
            ("it was never seen terminating", |d, k| d.saw(k, &Client::default()), false),
            ("it was retained at the last moment", |d, k| { d.saw(k, &terminating()); d.saw(k, &retained()); }, false),
            ("it went while the watch was broken", |d, k| { d.saw(k, &terminating()); d.forget_unless(|_| false); }, false),
            ("it was created again", |d, k| { d.saw(k, &terminating()); d.saw_removal(k); d.saw(k, &retained()); }, false),
            ("it was finalized", |d, k| { d.saw(k, &terminating()); d.cleaned_up(k, Instant::now()); }, false),
        ];
        for (name, events, is_orphan) in rows {
            let (mut deletions, key) = (Deletions::default(), Key::default());
            events(&mut deletions, &key);
            deletions.saw_removal(&key);
            assert_eq!(deletions.orphans().contains_key(&key), is_orphan, "{name}");
        }
    }

    #[test]
    fn an_unanswered_create_is_awaited_for_a_limited_time() {
        let (mut deletions, key, start) = (Deletions::default(), Key::default(), Instant::now());
        deletions.create_went_unanswered(&key, start);
        deletions.saw(&key, &terminating());
        deletions.saw_removal(&key);
        deletions.cleaned_up(&key, start + LATE_CREATE / 2);
        assert!(deletions.orphans().contains_key(&key));
        deletions.cleaned_up(&key, start + LATE_CREATE);
        assert!(deletions.orphans().is_empty());
    }
}
