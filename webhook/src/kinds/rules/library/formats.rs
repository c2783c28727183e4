//! Kubernetes' named formats, such as `format.dns1123Label()`. Rules can show or test the messages,
//! so those are the API server's.

use cel::common::types::{Kind, Type};

use super::{
    format::{MOST_BYTES_PER_QUOTED_BYTE, go_quoted},
    time::{parse_date, two_digits},
    url::Url,
};
use crate::kinds::rules::{
    budget::Budget,
    call::{Call, Outcome, Overload, function, list, method, native, optional, string},
    opaque::Native,
};

/// A format, with the function that lists what is wrong with a text.
#[derive(Clone, Copy, Debug)]
struct Format {
    name: &'static str,
    faults: fn(&str) -> Vec<String>,
}

impl Native for Format {
    const TYPE: &'static Type = &Type::simple_type(Kind::Opaque, "kubernetes.NamedFormat");

    fn equals(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

macro_rules! formats {
    ($($name:literal => $faults:expr,)*) => {
        const FORMATS: &[Format] = &[$(Format { name: $name, faults: $faults }),*];

        pub const OVERLOADS: &[Overload] = &[
            method("validate", validate),
            function("format.named", named),
            $(function(concat!("format.", $name), |_, _| {
                Ok(native(Format { name: $name, faults: $faults }))
            })),*
        ];
    };
}

formats! {
    "dns1123Label" => dns1123_label,
    "dns1123Subdomain" => dns1123_subdomain,
    "dns1035Label" => dns1035_label,
    "dns1123LabelPrefix" => |text| dns1123_label(&completed(text)),
    "dns1123SubdomainPrefix" => |text| dns1123_subdomain(&completed(text)),
    "dns1035LabelPrefix" => |text| dns1035_label(&completed(text)),
    "qualifiedName" => qualified_name,
    "labelValue" => label_value,
    "uri" => uri,
    "uuid" => |text| unless(is_uuid(text), "does not match the UUID format"),
    "byte" => |text| unless(is_base64(text), "invalid base64"),
    "date" => |text| unless(parse_date(text).is_some(), "invalid date"),
    "datetime" => |text| unless(is_date_time(text), "invalid datetime"),
}

fn named<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let name: &str = call.only()?;
    let format = FORMATS.iter().find(|format| format.name == name);
    Ok(optional(format.map(|format| native(*format).into_owned())))
}

fn validate<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let (format, text): (&Format, &str) = call.read()?;
    // The message for a URI quotes it, and a part of it again.
    let copies = if format.name == "uri" { 2 * MOST_BYTES_PER_QUOTED_BYTE } else { 1 };
    budget.check(copies * text.len())?;
    let faults = (format.faults)(text);
    budget.take(faults.iter().map(String::len).sum())?;
    let faults: Vec<_> = faults.into_iter().map(|fault| string(fault).into_owned()).collect();
    Ok(optional((!faults.is_empty()).then(|| list(faults).into_owned())))
}

const LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const NAME: &str = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]";
const ALPHANUMERIC_ENDS: &str = "and must start and end with an alphanumeric character";
const NAME_CHARACTERS: &str = "consist of alphanumeric characters, '-', '_' or '.'";
const LOWER_CASE: &str = "must consist of lower case alphanumeric characters";

fn unless(is_valid: bool, fault: &str) -> Vec<String> {
    if is_valid { Vec::new() } else { vec![fault.to_owned()] }
}

/// Lists a fault if `text` is longer than `most` bytes, and then the `other`.
fn length_and(text: &str, most: usize, other: Option<String>) -> Vec<String> {
    let length = (text.len() > most).then(|| format!("must be no more than {most} characters"));
    length.into_iter().chain(other).collect()
}

fn mismatch(demand: &str, examples: &[&str], pattern: &str) -> String {
    let examples: Vec<_> = examples.iter().map(|example| format!("'{example}', ")).collect();
    format!("{demand} (e.g. {}regex used for validation is '{pattern}')", examples.join(" or "))
}

/// Whether `text` starts and ends with a character that `is_end`, with those or `inner` between.
fn is_word(text: &str, is_end: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || inner.contains(c))
}

fn is_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_name(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Makes a name of a prefix that ends in a hyphen. Kubernetes replaces the last two bytes.
fn completed(prefix: &str) -> String {
    match prefix.as_bytes() {
        [start @ .., _, b'-'] => {
            let ascii =
                start.iter().map(|byte| if byte.is_ascii() { char::from(*byte) } else { '?' });
            ascii.chain(['a']).collect()
        }
        _ => prefix.to_owned(),
    }
}

fn dns1123_label(text: &str) -> Vec<String> {
    let fault = (!is_label(text)).then(|| {
        if text.split('.').all(is_label) {
            return "must not contain dots".to_owned();
        }
        let demand = format!("a lowercase RFC 1123 label {LOWER_CASE} or '-', {ALPHANUMERIC_ENDS}");
        mismatch(&demand, &["my-name", "123-abc"], LABEL)
    });
    length_and(text, 63, fault)
}

fn dns1123_subdomain(text: &str) -> Vec<String> {
    let fault = (!text.split('.').all(is_label)).then(|| {
        let demand =
            format!("a lowercase RFC 1123 subdomain {LOWER_CASE}, '-' or '.', {ALPHANUMERIC_ENDS}");
        mismatch(&demand, &["example.com"], &format!(r"{LABEL}(\.{LABEL})*"))
    });
    length_and(text, 253, fault)
}

fn dns1035_label(text: &str) -> Vec<String> {
    let fault = (!is_label(text) || text.starts_with(char::is_numeric)).then(|| {
        let demand = format!(
            "a DNS-1035 label {LOWER_CASE} or '-', start with an alphabetic character, and end with \
             an alphanumeric character"
        );
        mismatch(&demand, &["my-name", "abc-123"], "[a-z]([-a-z0-9]*[a-z0-9])?")
    });
    length_and(text, 63, fault)
}

fn label_value(text: &str) -> Vec<String> {
    let fault = (!text.is_empty() && !is_name(text)).then(|| {
        let demand = format!(
            "a valid label must be an empty string or {NAME_CHARACTERS}, {ALPHANUMERIC_ENDS}"
        );
        mismatch(&demand, &["MyValue", "my_value", "12345"], &format!("({NAME})?"))
    });
    length_and(text, 63, fault)
}

fn qualified_name(text: &str) -> Vec<String> {
    const EMPTY: &str = "must be non-empty";
    let no_name = || {
        let demand = format!("must {NAME_CHARACTERS}, {ALPHANUMERIC_ENDS}");
        mismatch(&demand, &["MyName", "my.name", "123-abc"], NAME)
    };
    let (of_prefix, name) = match text.split_once('/') {
        None => (Vec::new(), text),
        Some((_, name)) if name.contains('/') => {
            return vec![format!(
                "a qualified name {} with an optional DNS subdomain prefix and '/' (e.g. \
                 'example.com/MyName')",
                no_name()
            )];
        }
        Some(("", name)) => (vec![EMPTY.to_owned()], name),
        Some((prefix, name)) => (dns1123_subdomain(prefix), name),
    };
    let mut of_name = unless(!name.is_empty(), EMPTY);
    of_name.extend(length_and(name, 63, (!is_name(name)).then(no_name)));
    let of_prefix = of_prefix.iter().map(|fault| format!("prefix part {fault}"));
    of_prefix.chain(of_name.iter().map(|fault| format!("name part {fault}"))).collect()
}

fn uri(text: &str) -> Vec<String> {
    let fault = Url::parse_request(text).err();
    fault.map(|cause| format!("parse {}: {cause}", go_quoted(text))).into_iter().collect()
}

/// Whether `text` is a UUID, in which each hyphen is optional.
fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, length| {
        let rest = if length == 8 { rest } else { rest.strip_prefix('-').unwrap_or(rest) };
        let (group, rest) = rest.split_at_checked(length)?;
        group.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

fn is_base64(text: &str) -> bool {
    let data = text.trim_end_matches('=');
    !text.is_empty()
        && text.len().is_multiple_of(4)
        && text.len() - data.len() <= 2
        && data.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
}

/// Whether `text` is a date and a time. Kubernetes lets any character precede the fraction, checks
/// no range in the offset, and ignores what follows a second `T`.
fn is_date_time(text: &str) -> bool {
    let mut parts = text.split(['t', 'T']);
    let (Some(date), Some(time)) = (parts.next(), parts.next()) else { return false };
    let Some((clock, rest)) = time.split_at_checked(8) else { return false };
    let is_clock = |clock: &str, most: &[u32]| {
        let mut numbers = clock.split(':').map(two_digits);
        most.iter().all(|most| numbers.next().flatten().is_some_and(|number| number <= *most))
    };
    let fraction = rest.strip_suffix(['z', 'Z']).or_else(|| {
        let (fraction, offset) = rest.split_at_checked(rest.len().checked_sub(6)?)?;
        is_clock(offset.strip_prefix(['+', '-'])?, &[99, 99]).then_some(fraction)
    });
    let is_fraction = |text: &str| {
        let digits = text.strip_prefix(|c| c != '\n').filter(|digits| !digits.is_empty());
        text.is_empty() || digits.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_digit()))
    };
    parse_date(date).is_some()
        && is_clock(clock, &[23, 59, 59])
        && fraction.is_some_and(is_fraction)
}
