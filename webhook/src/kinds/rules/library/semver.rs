//! Kubernetes' semantic versions.

use std::cmp::Ordering;

use cel::common::types::{Kind, Type};
use semver::Version;

use crate::{
    kinds::rules::{
        call::{Call, Fault, Overload, boolean, failed, function, int, method, native},
        opaque::Native,
    },
    wire::refusal::quoted,
};

pub const OVERLOADS: &[Overload] = &[
    function("semver", |call, _| {
        let (text, normalize) = call.read()?;
        let invalid = || failed(format!("not a semantic version such as 1.2.3: {}", quoted(text)));
        parse(text, normalize).map(native).ok_or_else(invalid)
    }),
    function("isSemver", |call, _| {
        let (text, normalize) = call.read()?;
        Ok(boolean(parse(text, normalize).is_some()))
    }),
    method("major", |call, _| Ok(int(call.only::<&Version>()?.major.cast_signed()))),
    method("minor", |call, _| Ok(int(call.only::<&Version>()?.minor.cast_signed()))),
    method("patch", |call, _| Ok(int(call.only::<&Version>()?.patch.cast_signed()))),
    method("compareTo", |call, _| Ok(int(compare(call)? as i64))),
    method("isLessThan", |call, _| Ok(boolean(compare(call)?.is_lt()))),
    method("isGreaterThan", |call, _| Ok(boolean(compare(call)?.is_gt()))),
];

impl Native for Version {
    const TYPE: &'static Type = &Type::simple_type(Kind::Opaque, "kubernetes.Semver");

    fn equals(&self, other: &Self) -> bool {
        self.cmp_precedence(other).is_eq()
    }

    fn heap_bytes(&self) -> usize {
        self.pre.len() + self.build.len()
    }
}

fn compare(call: &Call<'_, '_>) -> Result<Ordering, Fault> {
    let (a, b): (&Version, &Version) = call.read()?;
    Ok(a.cmp_precedence(b))
}

fn parse(text: &str, normalize: Option<bool>) -> Option<Version> {
    let version = match normalize {
        Some(true) => Version::parse(&normalized(text)?),
        _ => Version::parse(text),
    };
    // In Go, a number in a pre-release must fit 64 bits.
    let is_too_large = |part: &str| {
        !part.is_empty()
            && part.bytes().all(|it| it.is_ascii_digit())
            && part.parse::<u64>().is_err()
    };
    version.ok().filter(|version| !version.pre.split('.').any(is_too_large))
}

/// Drops a leading `v` and leading zeros, and adds a missing minor or patch number.
fn normalized(text: &str) -> Option<String> {
    let parts = text.strip_prefix('v').unwrap_or(text).splitn(3, '.');
    let mut parts: Vec<_> = parts
        .map(|part| match part.trim_start_matches('0') {
            _ if part.len() <= 1 => part.to_owned(),
            rest if rest.starts_with(|c: char| c.is_ascii_digit()) => rest.to_owned(),
            rest => format!("0{rest}"),
        })
        .collect();
    if parts.len() < 3 && parts.last()?.contains(['+', '-']) {
        return None;
    }
    parts.resize(3, "0".to_owned());
    Some(parts.join("."))
}
