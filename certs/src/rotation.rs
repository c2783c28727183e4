//! Rotation, as a state machine on the wall clock.
//!
//! ```text
//!          AddNextCa          MarkTrusted            Switch           DropRetired
//! {old} ─────────────▶ {old, new} ─────▶ (settle) ─────────▶ {new, old} ─────────▶ {new}
//!  signs: old                                                 signs: new
//! ```
//!
//! While the old CA is valid, no certificate is served before its CA has been in every `caBundle`
//! for a while. No CA is dropped until each replica has had ample time to stop serving what it signed.

use std::{mem, time::Duration};

use jiff::Timestamp;

use crate::{
    Bundle, Error,
    bundle::{Entries, Progress, Retired},
    identity,
    issue::Pair,
};

/// For every API server, and every shard of a kcp, to take up a changed `caBundle`.
const MAX_SETTLE: Duration = Duration::from_mins(5);
/// For a replica that cannot reach its API server to see the switch.
const MAX_OVERLAP: Duration = Duration::from_hours(24);

/// What certificates are for, and how long they last. Each is replaced with a third left.
#[derive(Clone, Debug)]
pub struct Policy {
    names: Vec<String>,
    ca_lifetime: Duration,
    lifetime: Duration,
}

/// One change to a [`Bundle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// Make a new CA and serve under it at once. Only for when there is no valid CA.
    StartOver,
    /// Issue a new serving certificate.
    Renew,
    /// Make the next CA, to be trusted but not yet used.
    AddNextCa,
    /// Note that every `caBundle` has the next CA.
    MarkTrusted,
    /// Serve under the next CA, and retire the old one.
    Switch,
    /// Stop trusting CAs whose overlap has ended.
    DropRetired,
}

impl Policy {
    /// `names` are DNS names, or IP addresses in their canonical form.
    pub fn new(names: Vec<String>, ca_lifetime: Duration, lifetime: Duration) -> Self {
        Self { names, ca_lifetime, lifetime }
    }

    /// How often to ask for the next step, so that none comes late.
    pub fn interval(&self) -> Duration {
        (self.lifetime / 20).min(Duration::from_mins(1))
    }

    fn settle(&self) -> Duration {
        (self.ca_lifetime / 20).min(MAX_SETTLE)
    }

    /// The step that is due, if any. `published` says whether every `caBundle` is up to date.
    pub fn next_step(&self, bundle: &Bundle, published: bool, now: Timestamp) -> Option<Step> {
        let Bundle { signer, serving, next, progress } = bundle;
        let valid = |pair: &Pair| pair.identity.validity.contains(now);
        let ends_within = |pair: &Pair, time: Duration| pair.identity.not_after() <= now + time;
        let next = next.as_ref().filter(|next| valid(next));

        if !valid(signer) {
            return Some(if next.is_some() { Step::Switch } else { Step::StartOver });
        }
        match (next, progress.next_trusted_since) {
            (None, _) if ends_within(signer, self.ca_lifetime / 3) => return Some(Step::AddNextCa),
            (Some(_), None) if published => return Some(Step::MarkTrusted),
            (Some(_), Some(since)) if published && since + self.settle() <= now => {
                return Some(Step::Switch);
            }
            _ => {}
        }
        let extensible = serving.identity.not_after() < signer.identity.not_after();
        let names = serving.names();
        if !valid(serving)
            || (extensible && ends_within(serving, self.lifetime / 3))
            || self.names.iter().any(|name| !names.contains(name))
        {
            return Some(Step::Renew);
        }
        progress.retired.iter().any(|retired| retired.until <= now).then_some(Step::DropRetired)
    }

    /// A bundle from nothing.
    ///
    /// # Errors
    /// When a certificate cannot be made.
    pub fn first_bundle(&self, now: Timestamp) -> Result<Bundle, Error> {
        let signer = Pair::new_authority(now, now + self.ca_lifetime)?;
        let serving = signer.issue(&self.names, now, now + self.lifetime)?;
        Ok(Bundle { signer, serving, next: None, progress: Progress::default() })
    }

    /// A bundle in place of a lost or corrupt one. It keeps the CA if `entries` still hold that.
    /// Otherwise `published` stays trusted for a while, as other replicas may still serve under it.
    ///
    /// # Errors
    /// When a certificate cannot be made.
    pub fn recover(
        &self,
        entries: &Entries,
        published: &[u8],
        now: Timestamp,
    ) -> Result<Bundle, Error> {
        if let Some(signer) =
            Bundle::signer_in(entries).ok().filter(|ca| ca.identity.validity.contains(now))
        {
            let serving = signer.issue(&self.names, now, now + self.lifetime)?;
            return Ok(Bundle { signer, serving, next: None, progress: Progress::default() });
        }
        let mut bundle = self.first_bundle(now)?;
        if let (Ok(_), Ok(pem)) = (identity::certificates(published), str::from_utf8(published)) {
            bundle
                .progress
                .retired
                .push(Retired { certificate: pem.to_owned(), until: now + self.settle() });
        }
        Ok(bundle)
    }

    /// The bundle after a step.
    ///
    /// # Errors
    /// When a certificate cannot be made.
    pub fn take(&self, step: Step, mut bundle: Bundle, now: Timestamp) -> Result<Bundle, Error> {
        match step {
            Step::StartOver => return self.first_bundle(now),
            Step::Renew => bundle.serving = self.renewed(&bundle, now)?,
            Step::AddNextCa => {
                bundle.next = Some(Pair::new_authority(now, now + self.ca_lifetime)?);
                bundle.progress.next_trusted_since = None;
            }
            Step::MarkTrusted => bundle.progress.next_trusted_since = Some(now),
            Step::Switch => {
                let Some(next) = bundle.next.take() else { return Ok(bundle) };
                let certificate = mem::replace(&mut bundle.signer, next).certificate;
                let until = bundle.serving.identity.not_after().min(now + MAX_OVERLAP);
                bundle.progress.retired.push(Retired { certificate, until });
                bundle.progress.next_trusted_since = None;
                bundle.serving = self.renewed(&bundle, now)?;
            }
            Step::DropRetired => bundle.progress.retired.retain(|retired| retired.until > now),
        }
        Ok(bundle)
    }

    /// Names are only ever added, so that replicas which differ during a rollout do not fight.
    fn renewed(&self, bundle: &Bundle, now: Timestamp) -> Result<Pair, Error> {
        let mut names = [bundle.serving.names(), self.names.clone()].concat();
        names.sort();
        names.dedup();
        bundle.signer.issue(&names, now, now + self.lifetime)
    }
}

#[cfg(test)]
mod tests;
