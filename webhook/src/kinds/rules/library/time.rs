//! Durations and timestamps, which are parsed and printed as in Go.

use cel::common::{
    types::{CelDuration, CelTimestamp},
    value::CowVal,
};
use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveTime, TimeDelta};
use chrono_tz::Tz;

use super::conversions::{split_digits, split_sign};
use crate::{
    kinds::rules::{
        budget::Budget,
        call::{Call, Fault, Outcome, Overload, failed, function, int, string},
    },
    wire::refusal::quoted,
};

type Timestamp = DateTime<FixedOffset>;

/// The methods that read a part of a time. Compilation passes their receiver through [`IN_ZONE`].
pub const ACCESSORS: [&str; 10] = [
    "getFullYear",
    "getMonth",
    "getDayOfYear",
    "getDayOfMonth",
    "getDate",
    "getDayOfWeek",
    "getHours",
    "getMinutes",
    "getSeconds",
    "getMilliseconds",
];
/// `@inZone(time, zone)` is a timestamp that reads as `time` does in `zone`, or without one in UTC.
/// A duration stays as it is.
pub const IN_ZONE: &str = "@inZone";

/// The Unix times of the start of the year 1, and of the end of the year 9999.
pub const EARLIEST_SECOND: i64 = -62_135_596_800;
const LATEST_SECOND: i64 = 253_402_300_799;

pub const OVERLOADS: &[Overload] = &[
    function("duration", |call, _| {
        let text = call.only()?;
        let invalid = || failed(format!("not a duration such as 1h30m: {}", quoted(text)));
        Ok(CowVal::owned(CelDuration::from(parse_duration(text).ok_or_else(invalid)?)))
    }),
    function("timestamp", |call, _| {
        let text = call.only()?;
        let invalid = || failed(format!("not an RFC 3339 timestamp: {}", quoted(text)));
        Ok(CowVal::owned(CelTimestamp::from(parse_timestamp(text).ok_or_else(invalid)?)))
    }),
    function("string", |call, _| Ok(string(print_duration(call.only()?)))),
    function("string", |call, _| Ok(string(print_timestamp(call.only()?)))),
    function("int", |call, _| {
        call.only::<TimeDelta>()?.num_nanoseconds().map(int).ok_or(Fault::WrongTypes)
    }),
    function(IN_ZONE, in_zone),
    function(IN_ZONE, |call, _| Ok(CowVal::owned(CelDuration::from(call.only::<TimeDelta>()?)))),
];

fn in_zone<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let (time, zone): (Timestamp, Option<&str>) = call.read()?;
    let (utc, zone) = (time.to_utc().fixed_offset(), zone.unwrap_or_default());
    let local = match zone.split_once(':') {
        // An API server's own zone is UTC in practice.
        None if matches!(zone, "" | "Local") => Some(utc),
        None => offset_in(zone, utc).and_then(|it| utc.checked_add_signed(it)),
        Some((hours, minutes)) => offset(hours, minutes).and_then(|it| utc.checked_add_signed(it)),
    };
    let local = local.ok_or_else(|| failed(format!("not a time zone: {}", quoted(zone))))?;
    Ok(CowVal::owned(CelTimestamp::from(local)))
}

/// Finds a named zone's offset from UTC. chrono-tz knows no daylight saving time after 2099, so a
/// later date takes the offset of a year in which it falls on the same weekday.
fn offset_in(zone: &str, utc: Timestamp) -> Option<TimeDelta> {
    let mut earlier = (2072..2100).filter_map(|year| utc.with_year(year));
    let time =
        if utc.year() < 2100 { utc } else { earlier.find(|it| it.weekday() == utc.weekday())? };
    Some(time.with_timezone(&zone.parse::<Tz>().ok()?).naive_local() - time.naive_utc())
}

/// Reads an offset from UTC. The sign of the hours applies to the minutes too.
fn offset(hours: &str, minutes: &str) -> Option<TimeDelta> {
    let sign = if hours.starts_with('-') { -1 } else { 1 };
    let [hours, minutes] = [hours, minutes].map(|it| it.parse::<i32>().ok().map(i64::from));
    TimeDelta::try_minutes(hours? * 60 + sign * minutes?)
}

/// Parses a sequence of numbers with units, such as `-1h2.5m`.
fn parse_duration(text: &str) -> Option<TimeDelta> {
    let (is_negative, mut rest) = split_sign(text);
    if rest == "0" {
        return Some(TimeDelta::zero());
    }
    let mut total = 0_i128;
    loop {
        let (whole, after) = split_digits(rest);
        let (fraction, after) = after.strip_prefix('.').map_or(("", after), split_digits);
        let end = after.find(|c: char| c == '.' || c.is_ascii_digit()).unwrap_or(after.len());
        let unit: u64 = match &after[..end] {
            _ if whole.is_empty() && fraction.is_empty() => return None,
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
        total += i128::from(whole.checked_mul(unit)?) + i128::from(part_of(unit, fraction));
        rest = &after[end..];
        if rest.is_empty() {
            let nanoseconds = if is_negative { -total } else { total };
            return nanoseconds.try_into().ok().map(TimeDelta::nanoseconds);
        }
    }
}

/// The part of `unit` that the digits after a decimal point stand for.
#[expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "Go computes this with doubles"
)]
fn part_of(unit: u64, fraction: &str) -> u64 {
    let (mut digits, mut scale) = (0_i64, 1.0);
    for digit in fraction.bytes() {
        let more = digits.checked_mul(10).and_then(|it| it.checked_add((digit - b'0').into()));
        let Some(more) = more else { break };
        (digits, scale) = (more, scale * 10.0);
    }
    (digits as f64 * (unit as f64 / scale)) as u64
}

pub fn two_digits(text: &str) -> Option<u32> {
    (text.len() == 2 && !text.starts_with('+')).then(|| text.parse().ok())?
}

/// Parses a date such as `2026-01-31`.
pub fn parse_date(text: &str) -> Option<NaiveDate> {
    let (year, rest) = split_digits(text);
    let (month, day) = rest.strip_prefix('-').filter(|_| year.len() == 4)?.split_once('-')?;
    NaiveDate::from_ymd_opt(year.parse().ok()?, two_digits(month)?, two_digits(day)?)
}

/// Parses an RFC 3339 timestamp. Go also takes an hour of one digit, and a comma before the fraction.
fn parse_timestamp(text: &str) -> Option<Timestamp> {
    let (date, rest) = text.split_once('T')?;
    let (hour, rest) = split_digits(rest);
    let (minute, rest) = split_digits(rest.strip_prefix(':').filter(|_| hour.len() <= 2)?);
    let (second, rest) = split_digits(rest.strip_prefix(':')?);
    let (fraction, zone) = rest.strip_prefix(['.', ',']).map_or(("0", rest), split_digits);
    let nanos = format!("{fraction:0<9.9}").parse().ok().filter(|_| !fraction.is_empty())?;
    let (hour, minute, second) = (hour.parse().ok()?, two_digits(minute)?, two_digits(second)?);
    let time = NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)?;

    let east = if zone == "Z" {
        TimeDelta::zero()
    } else {
        let (hours, minutes) = zone.split_once(':')?;
        if two_digits(hours.strip_prefix(['+', '-'])?)? > 24 || two_digits(minutes)? > 60 {
            return None;
        }
        offset(hours, minutes)?
    };
    let utc = (parse_date(date)?.and_time(time) - east).and_utc();
    let zone = FixedOffset::east_opt(east.num_seconds().try_into().ok()?);
    let time = zone.map_or(utc.fixed_offset(), |zone| utc.with_timezone(&zone));
    (EARLIEST_SECOND..=LATEST_SECOND).contains(&time.timestamp()).then_some(time)
}

#[expect(clippy::cast_precision_loss, reason = "Go prints a double")]
pub fn print_duration(duration: TimeDelta) -> String {
    format!("{}s", duration.num_seconds() as f64 + f64::from(duration.subsec_nanos()) / 1e9)
}

/// Prints a timestamp with the offset that it was written with.
pub fn print_timestamp(time: Timestamp) -> String {
    let fraction = format!(".{:09}", time.timestamp_subsec_nanos());
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    let zone = time.offset().to_string().replace("+00:00", "Z");
    format!("{}{fraction}{zone}", time.format("%Y-%m-%dT%H:%M:%S"))
}
