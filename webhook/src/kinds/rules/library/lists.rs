//! Kubernetes' functions on lists, and those of CEL's list extension that need the budget.

use std::cmp::Ordering;

use cel::common::{
    types::{CelDouble, CelDuration, CelInt, CelList, CelUInt, Kind},
    value::{CowVal, Val},
};

use super::sets::Set;
use crate::kinds::rules::{
    budget::{Budget, VALUE_BYTES, bytes_of},
    call::{
        Call, Fault, Outcome, Overload, boolean, failed, function, int, list, method, position,
    },
};

/// `@sumFrom(a, zero)` is `a.sum()`, but `zero` for an empty list.
pub const SUM_FROM: &str = "@sumFrom";

pub const OVERLOADS: &[Overload] = &[
    method("isSorted", is_sorted),
    method("sum", sum),
    function(SUM_FROM, |call, budget| {
        let zero = call.args.pop().ok_or(Fault::WrongTypes)?;
        if call.only::<&CelList>()?.is_empty() { Ok(zero) } else { sum(call, budget) }
    }),
    method("min", |call, _| extreme(call, Ordering::Greater)),
    method("max", |call, _| extreme(call, Ordering::Less)),
    method("indexOf", |call, _| {
        let (items, wanted): (&CelList, &dyn Val) = call.read()?;
        Ok(position(items.iter().position(|item| item.equals(wanted))))
    }),
    method("lastIndexOf", |call, _| {
        let (items, wanted): (&CelList, &dyn Val) = call.read()?;
        Ok(position(items.iter().rposition(|item| item.equals(wanted))))
    }),
    method("distinct", distinct),
    function("lists.range", range),
];

/// Whether `a` is ordered so against `b`. As in the API server, two values that cannot be compared
/// are not, but it is an error if `a` cannot be compared with anything.
fn is_ordered(a: &dyn Val, order: Ordering, b: &dyn Val) -> Result<bool, Fault> {
    Ok(a.as_comparer().ok_or(Fault::WrongTypes)?.compare(b).is_ok_and(|found| found == order))
}

fn is_sorted<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let mut previous = None;
    for item in call.only::<&CelList>()?.iter() {
        budget.check(0)?;
        if is_ordered(&**item, Ordering::Less, previous.unwrap_or(&**item))? {
            return Ok(boolean(false));
        }
        previous = Some(&**item);
    }
    Ok(boolean(true))
}

/// Finds the first item that no other replaces. One does if the best so far is `worse` than it.
fn extreme<'b, 'v>(call: &Call<'b, 'v>, worse: Ordering) -> Outcome<'b, 'v> {
    let items: &CelList = call.only()?;
    let mut best = items.first().ok_or_else(|| failed("the list is empty"))?;
    for item in items.iter() {
        // An item of another type is skipped here, as a failed comparison would copy both values.
        let is_alike =
            item.get_type() == best.get_type() || is_number(&**item) && is_number(&**best);
        if item.as_comparer().is_none() {
            return Err(Fault::WrongTypes);
        } else if is_alike && is_ordered(&**best, worse, &**item)? {
            best = item;
        }
    }
    Ok(CowVal::Owned(best.clone()))
}

fn is_number(value: &dyn Val) -> bool {
    matches!(value.get_type().kind(), Kind::Int | Kind::UInt | Kind::Double)
}

fn sum<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let items: &CelList = call.only()?;
    let mut total: Box<dyn Val + 'v> = match items.first().map(|item| item.get_type().kind()) {
        None | Some(Kind::Int) => Box::new(CelInt::default()),
        Some(Kind::UInt) => Box::new(CelUInt::default()),
        Some(Kind::Double) => Box::new(CelDouble::default()),
        Some(Kind::Duration) => Box::new(CelDuration::default()),
        Some(_) => return Err(Fault::WrongTypes),
    };
    for item in items.iter() {
        let next = total.as_adder().ok_or(Fault::WrongTypes)?.add(&**item)?.into_owned();
        total = next;
    }
    Ok(CowVal::Owned(total))
}

fn distinct<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let (mut seen, mut unique) = (Set::default(), Vec::new());
    for item in call.only::<&CelList>()?.iter() {
        if !seen.contains(&**item, budget)? {
            seen.add(&**item, budget)?;
            budget.take(bytes_of(&**item))?;
            unique.push(item.clone());
        }
    }
    Ok(list(unique))
}

fn range<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let end: i64 = call.only()?;
    budget.take(usize::try_from(end).unwrap_or(0).saturating_mul(VALUE_BYTES))?;
    Ok(list((0..end).map(|number| int(number).into_owned()).collect()))
}
