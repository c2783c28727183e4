//! Optional values, and the tests of whether a field or a key is present.

use cel::{
    ExecutionError,
    common::{
        types::{CelList, CelMap, CelNull, CelOptional},
        value::{CowVal, Val},
    },
};
use chrono::{DateTime, FixedOffset};

use super::time::EARLIEST_SECOND;
use crate::kinds::rules::{
    budget::{Budget, bytes_of},
    call::{Call, Fault, Outcome, Overload, boolean, function, list, method, optional},
};

/// `@has(a, 'b')` is `has(a.b)`.
pub const HAS: &str = "@has";
/// `@select(a, 'b')` is `a.?b` or `a[?'b']`.
pub const SELECT: &str = "@select";
/// `@field(a, 'b')` is `a.b`, where `a` may turn out to be an optional.
pub const FIELD: &str = "@field";
/// `@contains(a, b)` is `a in b`.
pub const CONTAINS: &str = "@contains";
/// `@isNone(a)` says whether `a` is an optional without a value.
pub const IS_NONE: &str = "@isNone";
/// `@unlessOptional(a)` is `a`, or null if that is an optional. The API server finds no member in
/// an optional that one of the `variables` holds.
pub const UNLESS_OPTIONAL: &str = "@unlessOptional";

pub const OVERLOADS: &[Overload] = &[
    function(HAS, |call, _| Ok(boolean(member(call)?.is_some()))),
    function(SELECT, |call, _| Ok(optional(member(call)?.map(CowVal::into_owned)))),
    function(FIELD, field),
    function(CONTAINS, contains),
    function(IS_NONE, |call, _| Ok(boolean(unwrapped(call.only()?).is_none()))),
    function(UNLESS_OPTIONAL, unless_optional),
    function("optional.ofNonZeroValue", of_non_zero_time),
    function("optional.unwrap", unwrap_all),
    method("unwrapOpt", unwrap_all),
    method("first", |call, _| Ok(optional(call.only::<&CelList>()?.first().cloned()))),
    method("last", |call, _| Ok(optional(call.only::<&CelList>()?.last().cloned()))),
    method("or", or),
    method("orValue", or_value),
];

/// The value in an optional. Any other value stands for itself.
fn unwrapped<'a, 'v>(value: &'a (dyn Val + 'v)) -> Option<&'a (dyn Val + 'v)> {
    value.downcast_ref::<CelOptional>().map_or(Some(value), CelOptional::option)
}

/// Looks the second argument up in the first. A null or a scalar has no members, which is no error.
fn member<'a, 'v>(call: &'a Call<'_, 'v>) -> Result<Option<CowVal<'a, 'v>>, Fault> {
    let (parent, key): (&dyn Val, &dyn Val) = call.read()?;
    let Some(parent) = unwrapped(parent).and_then(|parent| parent.as_indexer()) else {
        return Ok(None);
    };
    match parent.get(key) {
        Ok(value) => Ok(Some(value)),
        Err(ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_)) => Ok(None),
        Err(_) => Err(Fault::WrongTypes),
    }
}

fn field<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let (parent, key): (&dyn Val, &dyn Val) = call.read()?;
    if parent.downcast_ref::<CelOptional>().is_some() {
        return Ok(optional(member(call)?.map(CowVal::into_owned)));
    }
    let no_fields = || {
        let types = [parent, key].map(|it| it.get_type().name().to_owned());
        ExecutionError::no_such_overload("_._", types.into())
    };
    // Only the member of a computed value needs to be copied.
    if let CowVal::Borrowed(parent) = call.args[0] {
        return Ok(parent.as_indexer().ok_or_else(no_fields)?.get(key)?);
    }
    Ok(CowVal::Owned(parent.as_indexer().ok_or_else(no_fields)?.get(key)?.into_owned()))
}

fn unless_optional<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let is_optional = call.only::<&dyn Val>()?.downcast_ref::<CelOptional>().is_some();
    Ok(if is_optional { CowVal::owned(CelNull) } else { call.args.swap_remove(0) })
}

fn contains<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let (item, all): (&dyn Val, &dyn Val) = call.read()?;
    match all.as_container().ok_or(Fault::WrongTypes)?.contains(item) {
        // A value that cannot be a key is in no map.
        Err(_) if all.downcast_ref::<CelMap>().is_some() => Ok(boolean(false)),
        found => Ok(boolean(found?)),
    }
}

/// Go's zero time is the start of the year 1, and the interpreter's that of 1970.
fn of_non_zero_time<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let time: DateTime<FixedOffset> = call.only()?;
    let is_zero = time.timestamp() == EARLIEST_SECOND && time.timestamp_subsec_nanos() == 0;
    Ok(optional(call.args.pop().filter(|_| !is_zero).map(CowVal::into_owned)))
}

fn unwrap_all<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let mut values = Vec::new();
    for item in call.only::<&CelList>()?.iter() {
        let item = item.downcast_ref::<CelOptional>().ok_or(Fault::WrongTypes)?;
        if let Some(value) = item.option() {
            budget.take(bytes_of(value))?;
            values.push(value.clone_as_boxed());
        }
    }
    Ok(list(values))
}

fn or<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let (first, _): (&dyn Val, &dyn Val) = call.read()?;
    let chosen = usize::from(unwrapped(first).is_none());
    Ok(call.args.swap_remove(chosen))
}

fn or_value<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let (first, _): (&dyn Val, &dyn Val) = call.read()?;
    Ok(match first.downcast_ref::<CelOptional>().map(CelOptional::option) {
        Some(Some(value)) => CowVal::Owned(value.clone_as_boxed()),
        Some(None) => call.args.swap_remove(1),
        None => call.args.swap_remove(0),
    })
}
