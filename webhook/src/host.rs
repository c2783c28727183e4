//! Which host an app has after a write.

use std::iter;

use crate::{
    Domain,
    case::Case,
    instance::{Instance, REHOST},
    kinds::Exposure,
    names::{self, MAX_PREFIX},
    refusal::{Reason, Refusal, quoted},
};

pub const FIELD: &str = "expose.fqdn";

/// The host that the object must have once stored. `None` is an app that is not exposed.
pub fn decide(
    case: Case<'_>,
    name: &str,
    warnings: &mut Vec<String>,
) -> Result<Option<String>, Refusal> {
    let Case { new, old, kind, .. } = case;
    let valid = ValidHosts::of(case, name)?;

    if let Some(target) = requested_move(case) {
        return valid.rehost(target).map(Some);
    }
    if let Some(old) = old
        && let Some(stored) = old.fqdn.as_deref()
    {
        valid.ensure_kept(old, stored)?;
        if !valid.contains(stored) {
            warnings.push(format!(
                "{}: kept {}, which hostmark would not give this app; annotate {REHOST} to move it",
                kind.field(FIELD),
                quoted(stored),
            ));
        }
        return Ok(Some(stored.to_owned()));
    }
    if kind.exposure == Exposure::OptIn && !new.enabled {
        if new.fqdn.is_some() {
            let (host, enabled) = (kind.field(FIELD), kind.field("expose.enabled"));
            warnings.push(format!("{host}: blanked, because {enabled} is not true"));
        }
        return Ok(None);
    }

    // A valid host in the request is a restore from backup, perhaps under an earlier domain.
    let offered = [&new.fqdn, &new.rehost].into_iter().flatten().find(|host| valid.contains(host));
    let host = match offered {
        Some(host) => host.to_string(),
        None => valid.preferred()?,
    };
    if let Some(sent) = new.fqdn.as_deref().filter(|sent| *sent != host) {
        warnings.push(format!("{}: replaced {} with {host:?}", kind.field(FIELD), quoted(sent)));
    }
    Ok(Some(host))
}

/// Whether the object holds a host that it would not be given.
pub fn is_foreign(case: Case<'_>) -> bool {
    let valid = ValidHosts::of(case, case.new.name.as_deref().unwrap_or_default());
    valid.is_ok_and(|valid| case.new.fqdn.as_deref().is_some_and(|host| !valid.contains(host)))
}

/// The annotation acts only in the write that sets or changes it, so it can stay in a manifest.
pub fn requested_move(case: Case<'_>) -> Option<&str> {
    let old = case.old.filter(|old| !old.terminating)?;
    case.new.rehost.as_deref().filter(|_| case.new.rehost != old.rehost)
}

/// The hosts that the new object may have: one label, under any accepted domain.
struct ValidHosts<'a> {
    case: Case<'a>,
    name: &'a str,
    prefix: &'a str,
    tenant: &'a str,
}

impl<'a> ValidHosts<'a> {
    fn of(case: Case<'a>, name: &'a str) -> Result<Self, Refusal> {
        let prefix = case.new.prefix.as_deref().unwrap_or(name);
        Ok(Self { case, name, prefix, tenant: case.tenant()? })
    }

    fn domains(&self) -> impl Iterator<Item = &'a Domain> {
        let config = self.case.config;
        let others =
            config.accepted_base_domains.iter().filter(|other| **other != config.base_domain);
        iter::once(&config.base_domain).chain(others)
    }

    fn under(&self, domain: &Domain) -> String {
        [self.prefix, "-", &names::tenant_hash(self.tenant), ".", domain.as_str()].concat()
    }

    fn contains(&self, host: &str) -> bool {
        names::is_valid_host(host, self.prefix, self.tenant, self.domains())
    }

    fn preferred(&self) -> Result<String, Refusal> {
        self.check_prefix()?;
        Ok(self.under(&self.case.config.base_domain))
    }

    fn prefix_fits(&self) -> bool {
        self.prefix.len() <= MAX_PREFIX && names::is_dns_label(self.prefix)
    }

    fn check_prefix(&self) -> Result<(), Refusal> {
        if self.prefix_fits() {
            return Ok(());
        }
        let prefix_field = self.case.kind.field("expose.hostnamePrefix");
        let cause = format!(
            "{} cannot start a host; use at most {MAX_PREFIX} lower-case letters, digits and inner hyphens",
            quoted(self.prefix),
        );
        Err(match self.case.new.prefix {
            Some(_) => Reason::BadPrefix.at(prefix_field, cause),
            None => {
                Reason::BadPrefix.at("metadata.name", format!("{cause}, or set {prefix_field}"))
            }
        })
    }

    fn rehost(&self, target: &str) -> Result<String, Refusal> {
        self.check_prefix()?;
        if self.contains(target) {
            return Ok(target.to_owned());
        }
        let valid: Vec<_> = self.domains().map(|domain| self.under(domain)).collect();
        let text = format!(
            "{} is not a valid host for this app; use {}",
            quoted(target),
            valid.join(" or ")
        );
        Err(Reason::BadRehost.at(format!("metadata.annotations[{REHOST}]"), text))
    }

    /// Refuses an edit of the stored host, or of the prefix that it was made from.
    fn ensure_kept(&self, old: &Instance<'_>, stored: &str) -> Result<(), Refusal> {
        let edited = self.case.new.fqdn.as_deref().filter(|sent| *sent != stored);
        let old_prefix = old.prefix.as_deref().unwrap_or(self.name);
        let (field, from, to) = match edited {
            Some(sent) => (FIELD, stored, sent),
            None if old_prefix != self.prefix => ("expose.hostnamePrefix", old_prefix, self.prefix),
            None => return Ok(()),
        };
        let cure = self.cure(old, stored, edited)?;
        let text = format!("cannot change from {} to {}; {cure}", quoted(from), quoted(to));
        Err(Reason::HostChanged.at(self.case.kind.field(field), text))
    }

    fn cure(
        &self,
        old: &Instance<'_>,
        stored: &str,
        edited: Option<&str>,
    ) -> Result<String, Refusal> {
        if old.terminating {
            return Ok("the app is being deleted, so leave it as it is".to_owned());
        }
        let target = match edited.filter(|sent| self.contains(sent)) {
            Some(sent) => sent.to_owned(),
            None => self.preferred()?,
        };
        Ok(if target == stored {
            format!(
                "remove it from your manifest, and the stored host stays. Only a new {} with the \
                 annotation {REHOST} moves an app",
                self.case.kind.field("expose.hostnamePrefix"),
            )
        } else if old.rehost.as_deref() == Some(&target) {
            format!(
                "to move the app on purpose, remove the annotation {REHOST}={target}, then add it again"
            )
        } else {
            format!(
                "to move the app on purpose, add the annotation {REHOST}={target} in the same write"
            )
        })
    }
}
