//! The template for the name of an app's Secret.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::names::{MAX_NAME, SECRET_PREFIX, Template, is_dns_name};

const NAME: &str = "name";

/// A template such as `{name}-oidc`, in which `{name}` is the name of an app.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(try_from = "Template")]
#[schemars(with = "String")]
pub struct SecretName(Template);

impl SecretName {
    pub(super) fn ending_in(suffix: &str) -> Self {
        Self(Template::around("", NAME, suffix))
    }

    /// The name of the Secret of the app named `app`.
    pub fn of(&self, app: &str) -> String {
        self.0.render(|_| app)
    }

    /// Whether some app's Secret would have this name.
    pub(crate) fn could_give(&self, name: &str) -> bool {
        let example = self.of("/");
        let (before, after) = example.split_once('/').unwrap_or_default();
        name.strip_prefix(before).is_some_and(|rest| rest.ends_with(after))
    }

    /// The longest name that an app can have, for the name of its Secret to be valid.
    pub(crate) fn longest_app_name(&self) -> usize {
        MAX_NAME - self.of("").len()
    }

    /// Checks that this template and `other` do not give two apps one name. Equal templates pass,
    /// because the controller reports two kinds' apps of one name.
    pub(crate) fn check_apart_from(&self, other: &Self) -> Result<(), String> {
        for (a, b) in [(self, other), (other, self)] {
            let name = a.of("shop");
            if a != b
                && let Some(found) = b.0.matches(&name, |_| None)
                && found[0].1.contains("shop")
            {
                return Err(format!(
                    "\"{a}\" gives the app shop the Secret {name}, which \"{b}\" gives the app {}; \
                     change one of them",
                    found[0].1
                ));
            }
        }
        Ok(())
    }
}

impl Default for SecretName {
    fn default() -> Self {
        Self(Template::around(SECRET_PREFIX, NAME, ""))
    }
}

impl TryFrom<Template> for SecretName {
    type Error = String;

    fn try_from(template: Template) -> Result<Self, String> {
        template.allow_only(&[NAME])?;
        if template.variables().count() != 1 || !is_dns_name(&template.render(|_| "a")) {
            return Err(format!(
                "\"{template}\" cannot name a Secret: write {{name}} once, among lower-case \
                 letters, digits, hyphens and dots, as in \"{{name}}-oidc\""
            ));
        }
        Ok(Self(template))
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
