//! The conversions between numbers and strings in which Go differs from Rust.

use crate::{
    kinds::rules::{
        budget::Budget,
        call::{Call, Fault, Outcome, Overload, boolean, double, failed, function, string},
    },
    wire::refusal::quoted,
};

pub const OVERLOADS: &[Overload] = &[
    function("string", |call, _| Ok(string(shortest(call.only()?)))),
    function("double", to_double),
    function("uint", refuse_plus_sign),
    // The interpreter knows Go's other spellings.
    function("bool", |call, _| match call.only()? {
        "T" => Ok(boolean(true)),
        "F" => Ok(boolean(false)),
        _ => Err(Fault::WrongTypes),
    }),
];

/// Prints a double as Go's `%g` does, with an exponent if it is very large or very small.
pub fn shortest(number: f64) -> String {
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned();
    }
    match split_exponent(&format!("{number:e}")) {
        (digits, exponent) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}

/// Splits what Rust's `{:e}` prints into its digits and its exponent.
pub fn split_exponent(printed: &str) -> (&str, i32) {
    let (digits, exponent) = printed.split_once('e').unwrap_or((printed, "0"));
    (digits, exponent.parse().unwrap_or(0))
}

/// Takes the sign off a number, and says whether it was a minus.
pub fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['+', '-']).unwrap_or(text))
}

/// Splits `text` after the digits that it starts with.
pub fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn to_double<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let text: &str = call.only()?;
    parse_double(text).map(double).ok_or_else(|| failed(format!("not a double: {}", quoted(text))))
}

fn parse_double(text: &str) -> Option<f64> {
    let (is_negative, unsigned) = split_sign(text);
    if unsigned.starts_with(char::is_alphabetic) {
        let number: f64 = text.parse().ok()?;
        return (!number.is_nan() || unsigned == text).then_some(number);
    }
    let hex = unsigned.strip_prefix("0x").or_else(|| unsigned.strip_prefix("0X"));
    // An underscore may stand between two digits, or after `0x`.
    let is_digit = |c: char| c.is_digit(if hex.is_some() { 16 } else { 10 });
    let is_in_place = |(at, _)| {
        text[..at].ends_with(|c| is_digit(c) || matches!(c, 'x' | 'X'))
            && text[at + 1..].starts_with(is_digit)
    };
    if !text.match_indices('_').all(is_in_place) {
        return None;
    }
    let number = match hex {
        Some(hex) => parse_hex(&hex.replace('_', ""))? * if is_negative { -1.0 } else { 1.0 },
        None => text.replace('_', "").parse().ok()?,
    };
    number.is_finite().then_some(number)
}

/// Parses what follows the `0x` in a number such as `0x1.8p3`.
#[expect(clippy::cast_precision_loss, reason = "parsing a double rounds")]
fn parse_hex(text: &str) -> Option<f64> {
    let (digits, exponent) = text.split_once(['p', 'P']).filter(|_| !text.starts_with('+'))?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mantissa = u128::from_str_radix(&[whole, fraction].concat(), 16).ok()?;
    let shift = i32::try_from(fraction.len() * 4).ok()?;
    let exponent = exponent.parse::<i32>().ok()?.checked_sub(shift)?.clamp(-2000, 2000);
    // One power of two could overflow although the product does not.
    Some(mantissa as f64 * 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2))
}

/// Fails for the one form that only Rust reads as unsigned, and leaves the rest to the interpreter.
fn refuse_plus_sign<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let has_sign = call.only::<&str>()?.starts_with('+');
    Err(if has_sign { failed("an unsigned number has no sign") } else { Fault::WrongTypes })
}
