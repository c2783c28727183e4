//! `format` on a string, as version 2 of CEL's string library has it. That version prints lists and
//! maps as CEL literals, and numbers for the locale `en_US`.

use std::fmt::Write;

use cel::common::{
    types::{CelBytes, CelList, CelMap, CelNull, CelType, CelUInt},
    value::Val,
};

use super::{
    conversions::{shortest, split_digits, split_exponent},
    time::{print_duration, print_timestamp},
};
use crate::kinds::rules::{
    budget::{Budget, VALUE_BYTES},
    call::{Argument, Call, Fault, Outcome, Overload, failed, method, string},
};

const DEFAULT_PRECISION: u8 = 6;

pub const OVERLOADS: &[Overload] = &[method("format", format)];

fn format<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let (mut template, values): (&str, &CelList) = call.read()?;
    let mut values = values.iter();
    budget.take(template.len())?;
    let mut out = String::new();
    while let Some((text, clause)) = template.split_once('%') {
        out.push_str(text);
        if let Some(rest) = clause.strip_prefix('%') {
            out.push('%');
            template = rest;
            continue;
        }
        let value = values.next().ok_or_else(|| failed("there are more clauses than values"))?;
        let (precision, rest) = match clause.strip_prefix('.').map(split_digits) {
            Some((digits, rest)) => {
                (digits.parse().map_err(|_| failed("a precision is from 0 to 255"))?, rest)
            }
            None => (DEFAULT_PRECISION, clause),
        };
        let verb = rest.chars().next().ok_or_else(|| failed("the last clause has no letter"))?;
        let printed = print(verb, precision.into(), &**value, budget)?;
        budget.take(printed.len())?;
        out.push_str(&printed);
        template = &rest[verb.len_utf8()..];
    }
    out.push_str(template);
    Ok(string(out))
}

/// Prints a value for one clause. Unlike the API server, `%d` also takes a double, and `%f` and `%e`
/// an integer, because earlier releases of hostmark did.
fn print(verb: char, precision: usize, value: &dyn Val, budget: &Budget) -> Result<String, Fault> {
    let whole = whole_number(value);
    let in_base = |digits: fn(u128) -> String| {
        whole.map(|it| [if it < 0 { "-" } else { "" }, &digits(it.unsigned_abs())].concat())
    };
    let printed = match verb {
        's' if is_collection(value) => Some(literal(value, budget)?),
        's' => plain(value),
        'd' => whole.map(|it| it.to_string()).or_else(|| Some(f64::of(value)?.to_string())),
        'f' => fractional(value).map(|number| fixed(number, precision)),
        // The API server takes this clause's precision as its width.
        'e' => fractional(value).map(|number| format!("{:>precision$}", scientific(number))),
        'b' => in_base(|it| format!("{it:b}"))
            .or_else(|| bool::of(value).map(|it| u8::from(it).to_string())),
        'o' => in_base(|it| format!("{it:o}")),
        'x' | 'X' => in_base(|it| format!("{it:x}"))
            .or_else(|| hex(value))
            .map(|hex| if verb == 'X' { hex.to_ascii_uppercase() } else { hex }),
        _ => return Err(failed(format!("there is no clause %{verb}"))),
    };
    printed.ok_or_else(|| cannot_print(verb, value))
}

fn cannot_print(verb: char, value: &dyn Val) -> Fault {
    failed(format!("%{verb} cannot print this {}", value.get_type().name()))
}

fn is_collection(value: &dyn Val) -> bool {
    value.downcast_ref::<CelList>().is_some() || value.downcast_ref::<CelMap>().is_some()
}

fn whole_number(value: &dyn Val) -> Option<i128> {
    let unsigned = || value.downcast_ref::<CelUInt>().map(|it| i128::from(*it.inner()));
    i64::of(value).map(i128::from).or_else(unsigned)
}

#[expect(clippy::cast_precision_loss, reason = "the clause prints a double")]
fn fractional(value: &dyn Val) -> Option<f64> {
    match <&str>::of(value) {
        Some(word @ ("NaN" | "Infinity" | "-Infinity")) => word.parse().ok(),
        _ => f64::of(value).or_else(|| Some(whole_number(value)? as f64)),
    }
}

fn hex(value: &dyn Val) -> Option<String> {
    let bytes = value.downcast_ref::<CelBytes>().map(CelBytes::inner);
    let bytes = bytes.or_else(|| <&str>::of(value).map(str::as_bytes))?;
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// Prints a scalar as `string()` does.
fn plain(value: &dyn Val) -> Option<String> {
    if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        return str::from_utf8(bytes).ok().map(str::to_owned);
    }
    (<&str>::of(value).map(str::to_owned))
        .or_else(|| whole_number(value).map(|it| it.to_string()))
        .or_else(|| bool::of(value).map(|it| it.to_string()))
        .or_else(|| f64::of(value).map(shortest))
        .or_else(|| Argument::of(value).map(print_duration))
        .or_else(|| Argument::of(value).map(print_timestamp))
        .or_else(|| value.downcast_ref::<CelType>().map(|it| it.name().to_owned()))
        .or_else(|| value.downcast_ref::<CelNull>().map(|_| "null".to_owned()))
}

/// Prints a value as it appears inside a list or a map.
fn literal(value: &dyn Val, budget: &Budget) -> Result<String, Fault> {
    let before = budget.bytes_in_use();
    let printed = if let Some(list) = value.downcast_ref::<CelList>() {
        let items: Result<Vec<_>, _> = list.iter().map(|item| literal(&**item, budget)).collect();
        format!("[{}]", items?.join(", "))
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let mut entries = Vec::new();
        for (key, value) in map.iter() {
            entries.push([literal(key.inner(), budget)?, literal(&**value, budget)?]);
        }
        entries.sort_unstable();
        let entries: Vec<_> = entries.iter().map(|entry| entry.join(":")).collect();
        format!("{{{}}}", entries.join(", "))
    } else if let Some(number) = f64::of(value).filter(|number| number.is_finite()) {
        format!("{number:.6}")
    } else {
        let text = plain(value).ok_or_else(|| cannot_print('s', value))?;
        budget.check(text.len() * MOST_BYTES_PER_QUOTED_BYTE)?;
        match value.get_type().name() {
            "string" | "double" => go_quoted(&text),
            "bytes" => format!("b{}", go_quoted(&text)),
            "google.protobuf.Duration" => format!("duration(\"{text}\")"),
            "google.protobuf.Timestamp" => format!("timestamp(\"{text}\")"),
            _ => text,
        }
    };
    budget.return_to(before);
    budget.take(VALUE_BYTES + printed.len())?;
    Ok(printed)
}

/// How much longer [`go_quoted`] can make a text.
pub const MOST_BYTES_PER_QUOTED_BYTE: usize = 4;

/// Quotes a string as Go's `%q` does.
pub fn go_quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        let named = "\x07\x08\x0c\n\r\t\x0b\\\"".find(c).map(|at| &r#"abfnrtv\""#[at..=at]);
        let _ = match (named, u32::from(c)) {
            (Some(letter), _) => write!(out, "\\{letter}"),
            _ if is_printable(c) => out.write_char(c),
            (_, code @ ..0x80) => write!(out, "\\x{code:02x}"),
            (_, code @ ..0x1_0000) => write!(out, "\\u{code:04x}"),
            (_, code) => write!(out, "\\U{code:08x}"),
        };
    }
    out + "\""
}

fn is_printable(c: char) -> bool {
    if c.is_ascii() {
        return !c.is_ascii_control();
    }
    // Rust escapes the same characters as Go, and a combining mark too if nothing precedes it.
    String::from_iter(['a', c]).escape_debug().count() == 2
}

/// Prints a number's sign, and then its magnitude with `print` if it is finite.
fn signed(number: f64, print: impl FnOnce(f64) -> String) -> String {
    let magnitude = match number.abs() {
        it if it.is_nan() => "NaN".to_owned(),
        it if it.is_infinite() => "∞".to_owned(),
        it => print(it),
    };
    if number < 0.0 { format!("-{magnitude}") } else { magnitude }
}

/// Prints a number such as `1,234.50`.
fn fixed(number: f64, precision: usize) -> String {
    signed(number, |magnitude| {
        let mut text = format!("{magnitude:.precision$}");
        let whole_digits = split_digits(&text).0.len();
        for at in (1..whole_digits).rev().skip(2).step_by(3) {
            text.insert(at, ',');
        }
        text
    })
}

/// Prints a number such as `1.234500×10⁰³`.
fn scientific(number: f64) -> String {
    const RAISED: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    signed(number, |magnitude| {
        let printed = format!("{magnitude:.6e}");
        let (digits, exponent) = split_exponent(&printed);
        let sign = if exponent < 0 { "⁻" } else { "" };
        let exponent = format!("{:02}", exponent.abs());
        let raised: String = exponent.bytes().map(|it| RAISED[usize::from(it - b'0')]).collect();
        format!("{digits}×10{sign}{raised}")
    })
}
