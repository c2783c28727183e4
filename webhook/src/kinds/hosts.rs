//! The `hosts` section of the config: the templates that hosts are made from, and the grants of
//! other hosts.

pub mod grants;
pub mod overlap;

use std::{collections::BTreeMap, iter, sync::LazyLock, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use self::grants::Grants;
use super::{Kind, or_default, selector::check_label_key};
use crate::names::{
    Domain, Template, is_dns_name,
    template::{Part, is_variable_name},
};

pub const PREFIX: &str = "prefix";
pub const TENANT: &str = "tenant";
pub const TENANT_HASH: &str = "tenantHash";
pub const NAMESPACE: &str = "namespace";
pub const BASE_DOMAIN: &str = "baseDomain";
const BUILT_IN: [&str; 5] = [PREFIX, TENANT, TENANT_HASH, NAMESPACE, BASE_DOMAIN];

const EXAMPLE: &str = "\"{prefix}.{tenant}.{baseDomain}\"";

/// `{prefix}-{tenantHash}.{baseDomain}`.
static DEFAULT: LazyLock<Template> = LazyLock::new(|| {
    let (variable, text) =
        (|name: &str| Part::Variable(name.into()), |text: &str| Part::Text(text.into()));
    Template::of([
        variable(PREFIX),
        text("-"),
        variable(TENANT_HASH),
        text("."),
        variable(BASE_DOMAIN),
    ])
});

/// How apps get their hosts. The default gives `{prefix}-{tenantHash}.{baseDomain}` and no other.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HostsConfig {
    /// The template of new hosts.
    #[schemars(extend("default" = "{prefix}-{tenantHash}.{baseDomain}"))]
    template: Option<Template>,
    /// Earlier or coming templates, whose hosts are valid too.
    #[serde(deserialize_with = "or_default")]
    #[schemars(extend("default" = []))]
    accepted_templates: Vec<Template>,
    /// Your own variables for templates, by name.
    #[serde(deserialize_with = "or_default")]
    variables: BTreeMap<String, Variable>,
    /// What happens to a prefix that is too long for its host, or is no DNS label.
    #[schemars(extend("default" = "refuse"))]
    pub(crate) too_long: TooLong,
    /// Hosts that tenants may ask for.
    #[serde(deserialize_with = "or_default")]
    #[schemars(extend("default" = []))]
    pub(crate) grants: Grants,
    /// Under `hostConflicts: reserve`, how long a write that is never stored keeps its host from
    /// others. From `1s` to `1h`.
    #[schemars(extend("default" = "70s"))]
    reserve_for: Option<ReserveFor>,
}

/// How long a host stays reserved for a write that is never stored.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct ReserveFor(Duration);

impl TryFrom<String> for ReserveFor {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let range = Duration::from_secs(1)..=Duration::from_hours(1);
        let time = humantime::parse_duration(&text).ok().filter(|time| range.contains(time));
        time.map(Self).ok_or_else(|| {
            format!("{text:?} is not valid here: write a time from 1s to 1h, such as 70s")
        })
    }
}

/// Where the value of one of the administrator's variables comes from.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Variable {
    /// The key of the Namespace's label that holds the value.
    namespace_label: String,
}

/// What happens to a prefix that is too long for its host, or is no DNS label.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum TooLong {
    #[default]
    Refuse,
    Shorten,
}

impl HostsConfig {
    /// How long after its last try a write keeps its host under `hostConflicts: reserve`. The
    /// default is longer than the 60 s after which the API server gives up on a request.
    pub fn reserve_for(&self) -> Duration {
        self.reserve_for.map_or(Duration::from_secs(70), |time| time.0)
    }

    /// The template that new hosts of `kind` are made from.
    pub(crate) fn template<'a>(&'a self, kind: Option<&'a Kind>) -> &'a Template {
        let own = kind.and_then(|kind| kind.host_template.as_ref());
        own.or(self.template.as_ref()).unwrap_or(&DEFAULT)
    }

    /// The templates whose hosts are valid for `kind`, starting with that of new hosts.
    pub(crate) fn templates<'a>(
        &'a self,
        kind: Option<&'a Kind>,
    ) -> impl Iterator<Item = &'a Template> {
        let first = self.template(kind);
        iter::once(first).chain(self.accepted_templates.iter().filter(move |other| *other != first))
    }

    /// The key of the Namespace's label that gives `variable` its value.
    pub(crate) fn label_of(&self, variable: &str) -> Option<&str> {
        self.variables.get(variable).map(|variable| variable.namespace_label.as_str())
    }

    /// The keys of the labels that variables and grants read from Namespaces.
    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        let of_variables =
            self.variables.values().map(|variable| variable.namespace_label.as_str());
        of_variables.chain(self.grants.label_keys())
    }

    /// Whether any variable or grant depends on the labels of a Namespace.
    pub(crate) fn reads_namespaces(&self) -> bool {
        !self.variables.is_empty() || self.grants.select_namespaces
    }

    /// Whether hosts of `kind` are made as they are without this section.
    pub(crate) fn is_default_for(&self, kind: &Kind) -> bool {
        self.template.is_none()
            && kind.host_template.is_none()
            && self.accepted_templates.is_empty()
            && self.grants.is_empty()
    }

    /// Checks the variables, and that each template can give a host under each of `domains`.
    pub(crate) fn check(&self, kinds: &[Kind], domains: &[&Domain]) -> Result<(), String> {
        for (name, variable) in &self.variables {
            if BUILT_IN.contains(&name.as_str()) || !is_variable_name(name) {
                return Err(format!(
                    "hosts.variables: {name:?} is built in, or is no name; choose one such as team"
                ));
            }
            check_label_key(&variable.namespace_label)
                .map_err(|cause| format!("hosts.variables.{name}: {cause}"))?;
        }
        let shared = self.template.iter().map(|template| ("hosts.template".to_owned(), template));
        let accepted =
            self.accepted_templates.iter().map(|it| ("hosts.acceptedTemplates".to_owned(), it));
        let own = kinds.iter().filter_map(|kind| {
            Some((format!("hostTemplate of {}", kind.kind), kind.host_template.as_ref()?))
        });
        for (key, template) in shared.chain(accepted).chain(own) {
            self.check_template(template, domains)
                .map_err(|cause| format!("{key}: {cause}. An example is {EXAMPLE}"))?;
        }
        Ok(())
    }

    fn check_template(&self, template: &Template, domains: &[&Domain]) -> Result<(), String> {
        let known: Vec<_> =
            BUILT_IN.into_iter().chain(self.variables.keys().map(String::as_str)).collect();
        template
            .allow_only(&known)
            .map_err(|cause| format!("{cause}, or add it to hosts.variables"))?;
        if template.variables().filter(|name| *name == PREFIX).count() != 1 {
            return Err(format!("\"{template}\" must have {{prefix}} exactly once"));
        }
        for domain in domains {
            let template = template.with(BASE_DOMAIN, domain.as_str());
            let shortest =
                template.render(|name| if name == TENANT_HASH { "0123456789ab" } else { "a" });
            if !is_dns_name(&shortest) {
                return Err(format!(
                    "\"{template}\" gives hosts such as {shortest:?}, which is no lower-case DNS name"
                ));
            }
            if fixed_ending(&template).is_empty() {
                return Err(format!("\"{template}\" must end in a fixed domain"));
            }
        }
        Ok(())
    }
}

/// The labels at the end of a template that have no variable. It must have its base domain already.
pub fn fixed_ending(template: &Template) -> &str {
    match template.parts().last() {
        Some(Part::Text(text)) => text.split_once('.').map_or("", |(_, labels)| labels),
        _ => "",
    }
}
