//! Templates for names, such as `{prefix}.{team}.example.com`. Hosts, runtime namespaces and Secret
//! names all use this one syntax.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

/// Text with variables in braces. What a variable stands for is up to the caller.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Text(String),
    Variable(String),
}

/// The value that a match has found for each variable that was not given.
pub(crate) type Found<'t, 'v> = Vec<(&'t str, &'v str)>;

impl Template {
    /// Makes a template of one variable between two texts.
    pub(crate) fn around(before: &str, variable: &str, after: &str) -> Self {
        Self::of([
            Part::Text(before.into()),
            Part::Variable(variable.into()),
            Part::Text(after.into()),
        ])
    }

    /// Makes a template of `parts`, with neighbouring texts joined.
    pub(crate) fn of(parts: impl IntoIterator<Item = Part>) -> Self {
        let mut joined = Vec::new();
        for part in parts {
            match (joined.last_mut(), part) {
                (_, Part::Text(text)) if text.is_empty() => {}
                (Some(Part::Text(earlier)), Part::Text(text)) => earlier.push_str(&text),
                (_, part) => joined.push(part),
            }
        }
        Self(joined)
    }

    pub(crate) fn parts(&self) -> &[Part] {
        &self.0
    }

    /// The names of the variables, once for each time that they occur.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Variable(name) => Some(name.as_str()),
            Part::Text(_) => None,
        })
    }

    /// Checks that the template has no variables but the `known` ones.
    ///
    /// # Errors
    /// When it has another, with a message that names that variable and lists the known ones.
    pub fn allow_only(&self, known: &[&str]) -> Result<(), String> {
        let Some(unknown) = self.variables().find(|name| !known.contains(name)) else {
            return Ok(());
        };
        Err(format!(
            "\"{self}\" has the unknown variable {{{unknown}}}; use {{{}}}",
            known.join("}, {")
        ))
    }

    /// Puts `value_of` each variable in its place. A value is never read as a template itself.
    pub fn render<'v>(&self, mut value_of: impl FnMut(&str) -> &'v str) -> String {
        let mut name = String::with_capacity(64);
        for part in &self.0 {
            name.push_str(match part {
                Part::Text(text) => text,
                Part::Variable(variable) => value_of(variable),
            });
        }
        name
    }

    /// Returns the template with `value` in the place of one variable.
    pub(crate) fn with(&self, variable: &str, value: &str) -> Self {
        Self::of(self.0.iter().map(|part| match part {
            Part::Variable(name) if name == variable => Part::Text(value.to_owned()),
            other => other.clone(),
        }))
    }

    /// Splits the template at its dots.
    pub(crate) fn labels(&self) -> Vec<Self> {
        let mut labels = vec![Vec::new()];
        for part in &self.0 {
            let pieces: Vec<_> = match part {
                Part::Text(text) => text.split('.').map(|piece| Part::Text(piece.into())).collect(),
                Part::Variable(_) => vec![part.clone()],
            };
            let mut pieces = pieces.into_iter();
            labels.last_mut().into_iter().for_each(|label| label.extend(pieces.next()));
            labels.extend(pieces.map(|piece| vec![piece]));
        }
        labels.into_iter().map(Self::of).collect()
    }

    /// Finds values with which the template renders `name`. A variable that `given` has no value
    /// for stands for one DNS label, or a part of one that could be a label itself.
    pub(crate) fn matches<'v>(
        &self,
        name: &'v str,
        given: impl Fn(&str) -> Option<&'v str>,
    ) -> Option<Found<'_, 'v>> {
        let mut found = Vec::new();
        search(&self.0, name, &given, &mut found).then_some(found)
    }
}

/// Whether `parts` can render `rest`. If so, `found` has gained the values that it took.
fn search<'t, 'v>(
    parts: &'t [Part],
    rest: &'v str,
    given: &impl Fn(&str) -> Option<&'v str>,
    found: &mut Found<'t, 'v>,
) -> bool {
    let Some((first, later)) = parts.split_first() else { return rest.is_empty() };
    let (name, known) = match first {
        Part::Text(text) => ("", Some(text.as_str())),
        Part::Variable(name) => {
            let earlier = found.iter().find(|(other, _)| other == name).map(|(_, value)| *value);
            (name.as_str(), earlier.or_else(|| given(name)))
        }
    };
    if let Some(known) = known {
        return rest.strip_prefix(known).is_some_and(|rest| search(later, rest, given, found));
    }
    let splits = (1..=rest.len().min(super::MAX_LABEL)).filter_map(|at| rest.split_at_checked(at));
    for (value, rest) in splits.filter(|(value, _)| super::is_dns_label(value)) {
        found.push((name, value));
        if search(later, rest, given, found) {
            return true;
        }
        found.pop();
    }
    false
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a template: write each variable as {{name}}");
        let mut pieces = text.split('{');
        let mut parts = vec![Part::Text(pieces.next().unwrap_or_default().to_owned())];
        for piece in pieces {
            let (name, after) = piece.split_once('}').ok_or_else(invalid)?;
            parts.extend([Part::Variable(name.to_owned()), Part::Text(after.to_owned())]);
        }
        let is_valid = |part: &Part| match part {
            Part::Text(text) => !text.contains('}'),
            Part::Variable(name) => is_variable_name(name),
        };
        if parts.iter().all(is_valid) { Ok(Self::of(parts)) } else { Err(invalid()) }
    }
}

/// Whether `name` can stand between the braces of a template.
pub(crate) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Text(text) => write!(f, "{}", text.escape_debug()),
            Part::Variable(name) => write!(f, "{{{name}}}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn a_template_matches_what_it_renders() {
        let pieces = ["{a}", "{b}", "{c}", ".", "-", "x", "x-x"];
        let values = ["x", "x-x", "y", "xx", "0"];
        for seed in 0..5000 {
            let rng = &mut Rng::with_seed(seed);
            let text: String = (0..rng.u8(1..7)).filter_map(|_| rng.choice(pieces)).collect();
            let template = Template::try_from(text.clone()).unwrap();
            assert_eq!(template.to_string(), text);
            let chosen = ["a", "b", "c"].map(|name| (name, rng.choice(values).unwrap()));
            let value_in = |found: &[(&str, &'static str)], name: &str| {
                found.iter().find(|(other, _)| *other == name).map(|(_, value)| *value)
            };
            let name = &*template.render(|name| value_in(&chosen, name).unwrap()).leak();

            let given = &chosen[..rng.usize(..3)];
            let found = template.matches(name, |name| value_in(given, name)).expect(&text);
            let again =
                template.render(|name| value_in(given, name).or(value_in(&found, name)).unwrap());
            assert_eq!(again, name, "seed {seed}");
            assert_eq!(template.matches(&format!("{name}.z"), |_| None), None, "seed {seed}");
        }
    }

    #[test]
    fn braces_must_pair_around_a_name() {
        for bad in ["{", "a}", "{}", "{a{b}}", "{{a}}", "{a b}", "{a}}"] {
            let error = Template::try_from(bad.to_owned()).unwrap_err();
            assert!(error.contains("is not a template"), "{bad}");
        }
    }

    #[test]
    fn a_value_stays_data() {
        let template = Template::try_from("{a}-{b}".to_owned()).unwrap();
        assert_eq!(template.render(|name| if name == "a" { "{b}" } else { "x" }), "{b}-x");
    }
}
