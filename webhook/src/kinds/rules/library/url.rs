//! Kubernetes' URLs, which are parsed as by Go's `net/url`.
//!
//! The `url` crate follows the browsers' standard. It changes the case of hosts, drops default ports
//! and resolves `..`, so a rule would judge another URL than the API server does.

use std::{borrow::Cow, collections::HashMap, fmt::Write, net::Ipv6Addr};

use cel::common::{
    types::{CelMap, CelMapKey, Kind, Type},
    value::{CowVal, Val},
};
use percent_encoding::percent_decode_str;

use super::format::go_quoted;
use crate::{
    kinds::rules::{
        budget::{Budget, ENTRY_BYTES, VALUE_BYTES},
        call::{Call, Outcome, Overload, boolean, failed, function, list, method, native, string},
        opaque::Native,
    },
    wire::refusal::{clipped, quoted},
};

/// What a path may hold unescaped, besides letters and digits.
const IN_PATH: &[u8] = b"-_.~$&+,/:;=@";
/// What else it may hold, as long as nothing in it needs escaping.
const TOLERATED: &[u8] = b"!'()*[]%";
const IN_HOST: &[u8] = b"-_.~!$&'()*+,;=:[]<>\"";
const IN_USER: &[u8] = b"-_.~!$&'()*+,;=:%@";
/// Escaping can make a text this many times as long.
const GROWTH: usize = 3;

pub const OVERLOADS: &[Overload] = &[
    function("url", |call, budget| {
        let text: &str = call.only()?;
        budget.take(GROWTH * text.len())?;
        let invalid =
            |cause: String| failed(format!("not a URL ({}): {}", clipped(&cause), quoted(text)));
        Url::parse(text).map(native).map_err(invalid)
    }),
    function("isURL", |call, budget| {
        let text: &str = call.only()?;
        budget.check(GROWTH * text.len())?;
        Ok(boolean(Url::parse_request(text).is_ok()))
    }),
    method("getScheme", |call, _| Ok(string(&call.only::<&Url>()?.scheme))),
    method("getHost", |call, _| Ok(string(&call.only::<&Url>()?.host))),
    method("getHostname", |call, _| Ok(string(call.only::<&Url>()?.name_and_port().0))),
    method("getPort", |call, _| Ok(string(call.only::<&Url>()?.name_and_port().1))),
    method("getEscapedPath", |call, _| Ok(string(&call.only::<&Url>()?.path))),
    method("getQuery", query),
];

/// The parts of a URL. Two URLs are equal if Go prints them alike.
#[derive(Debug, Default, PartialEq)]
pub struct Url {
    scheme: String,
    /// What follows the scheme in a URL without a path, such as `mailto:a@example.com`.
    opaque: String,
    has_authority: bool,
    /// The user's name, and the password if there is one.
    user: Vec<Vec<u8>>,
    host: String,
    /// The path, escaped.
    path: String,
    query: Option<String>,
    fragment: String,
}

impl Native for Url {
    const TYPE: &'static Type = &Type::simple_type(Kind::Opaque, "kubernetes.URL");

    fn equals(&self, other: &Self) -> bool {
        self == other
    }

    fn heap_bytes(&self) -> usize {
        let texts = [&self.scheme, &self.opaque, &self.host, &self.path, &self.fragment];
        let user = self.user.iter().map(Vec::len);
        texts.into_iter().chain(&self.query).map(String::len).chain(user).sum()
    }
}

impl Url {
    /// Parses an absolute URL or path as an HTTP request has it, where `#` starts no fragment. This
    /// decides what is a URL.
    pub fn parse_request(text: &str) -> Result<Self, String> {
        Self::parse_parts(text, true)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let as_request = Self::parse_request(text)?;
        if !text.contains('#') && !text.starts_with("//") {
            return Ok(as_request);
        }
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        let url = Self::parse_parts(text, false)?;
        Ok(Self { fragment: escaped(fragment, b"?!()*")?, ..url })
    }

    fn parse_parts(text: &str, is_request: bool) -> Result<Self, String> {
        if text.contains(|c: char| c.is_ascii_control()) {
            return Err("net/url: invalid control character in URL".to_owned());
        }
        match text {
            "" => return Err("empty url".to_owned()),
            "*" => return Ok(Self { path: text.to_owned(), ..Self::default() }),
            _ if text.starts_with(':') => return Err("missing protocol scheme".to_owned()),
            _ => {}
        }
        let (scheme, rest) =
            text.split_once(':').filter(|it| is_scheme(it.0)).unwrap_or(("", text));
        let (mut rest, query) = rest.split_once('?').map_or((rest, None), |(a, b)| (a, Some(b)));
        let mut url = Self {
            scheme: scheme.to_ascii_lowercase(),
            query: query.map(str::to_owned),
            ..Self::default()
        };
        if !rest.starts_with('/') {
            if scheme.is_empty() {
                return Err("invalid URI for request".to_owned());
            }
            return Ok(Self { opaque: rest.to_owned(), ..url });
        }
        if let Some(after) = rest.strip_prefix("//")
            && (!scheme.is_empty() || !is_request && !after.starts_with('/'))
        {
            let authority;
            (authority, rest) = after.split_at(after.find('/').unwrap_or(after.len()));
            url.has_authority = !after.is_empty();
            url.set_authority(authority)?;
        }
        Ok(Self { path: escaped(rest, b"")?, ..url })
    }

    fn set_authority(&mut self, authority: &str) -> Result<(), String> {
        let (user, host) =
            authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        self.host = parse_host(host)?;
        if let Some(user) = user {
            if !user.bytes().all(|byte| is_among(byte, IN_USER)) {
                return Err("net/url: invalid userinfo".to_owned());
            }
            let parts = user.splitn(2, ':').map(|part| unescaped(part).map(Cow::into_owned));
            self.user = parts.collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    fn name_and_port(&self) -> (&str, &str) {
        let split = self.host.rsplit_once(':').filter(|(_, port)| is_port(port));
        let (name, port) = split.unwrap_or((&self.host, ""));
        (name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name), port)
    }
}

fn is_among(byte: u8, others: &[u8]) -> bool {
    byte.is_ascii_alphanumeric() || others.contains(&byte)
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|it| is_among(it, b"+-."))
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn parse_host(host: &str) -> Result<String, String> {
    let check_port = |port: &str| match port.strip_prefix(':') {
        _ if port.is_empty() => Ok(()),
        Some(digits) if is_port(digits) => Ok(()),
        _ => Err(format!("invalid port {} after host", go_quoted(port))),
    };
    let is_not_ascii = |byte: u8| !byte.is_ascii();
    let Some(open) = host.rfind('[') else {
        check_port(&host[host.rfind(':').unwrap_or(host.len())..])?;
        return unescaped_host(host, is_not_ascii);
    };
    let close = host.rfind(']').ok_or("missing ']' in host")?;
    let port = &host[close + 1..];
    check_port(port)?;
    let literal = host.get(open + 1..close).unwrap_or_default();
    let (address, zone) = literal.split_at(literal.find("%25").unwrap_or(literal.len()));
    let address = unescaped_host(address, is_not_ascii)?;
    let zone = unescaped_host(zone, |byte| byte == b' ' || is_among(byte, IN_HOST))?;
    if address.parse::<Ipv6Addr>().is_err() || zone == "%" {
        return Err("invalid IP-literal".to_owned());
    }
    Ok(format!("[{address}{zone}]{port}"))
}

/// Decodes a part of a host, in which only `%` and the bytes that `may_be_escaped` can be escaped.
fn unescaped_host(text: &str, may_be_escaped: fn(u8) -> bool) -> Result<String, String> {
    for (at, byte) in text.bytes().enumerate() {
        if byte == b'%' {
            let meant = escape_at(text, at)?;
            if meant != b'%' && !may_be_escaped(meant) {
                return Err(bad_escape(text, at));
            }
        } else if byte.is_ascii() && !is_among(byte, IN_HOST) {
            return Err(format!("invalid character {} in host name", go_quoted(&text[at..=at])));
        }
    }
    Ok(percent_decode_str(text).decode_utf8_lossy().into_owned())
}

/// Reads the byte that the `%` at `at` stands for.
fn escape_at(text: &str, at: usize) -> Result<u8, String> {
    let digits = text.get(at + 1..at + 3).filter(|digits| !digits.starts_with('+'));
    digits.and_then(|it| u8::from_str_radix(it, 16).ok()).ok_or_else(|| bad_escape(text, at))
}

fn bad_escape(text: &str, at: usize) -> String {
    format!("invalid URL escape {}", go_quoted(&text[at..text.ceil_char_boundary(at + 3)]))
}

fn unescaped(text: &str) -> Result<Cow<'_, [u8]>, String> {
    for (at, _) in text.match_indices('%') {
        escape_at(text, at)?;
    }
    Ok(percent_decode_str(text).into())
}

/// Returns a path or a fragment as it is if it is well escaped, and otherwise escapes it anew. It
/// may hold the bytes of a path, and `also` these.
fn escaped(text: &str, also: &[u8]) -> Result<String, String> {
    let bytes = unescaped(text)?;
    let is_plain = |byte| is_among(byte, IN_PATH) || also.contains(&byte);
    if text.bytes().all(|byte| is_plain(byte) || TOLERATED.contains(&byte)) {
        return Ok(text.to_owned());
    }
    let mut out = String::new();
    for &byte in &*bytes {
        let _ =
            if is_plain(byte) { out.write_char(byte.into()) } else { write!(out, "%{byte:02X}") };
    }
    Ok(out)
}

/// Lists the values of each key in the query. A pair with a `;` or a bad escape is left out.
fn query<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let query = call.only::<&Url>()?.query.as_deref().unwrap_or_default();
    let decoded = |text: &str| {
        unescaped(&text.replace('+', " ")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let mut values = HashMap::<String, Vec<Box<dyn Val + 'v>>>::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
        budget.take(2 * (ENTRY_BYTES + VALUE_BYTES) + pair.len())?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let (Ok(key), Ok(value)) = (decoded(key), decoded(value)) {
            values.entry(key).or_default().push(string(value).into_owned());
        }
    }
    let entries = values.into_iter();
    let entries = entries.map(|(key, all)| (CelMapKey::String(key.into()), list(all).into_owned()));
    Ok(CowVal::owned(CelMap::from(entries.collect::<HashMap<_, _>>())))
}
