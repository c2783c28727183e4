//! The functions that compilation puts into a rule to keep it within its memory.

use cel::common::value::Val;

use crate::kinds::rules::{
    budget::{Budget, bytes_of},
    call::{Argument, Call, Fault, Outcome, Overload, boolean, function},
};

/// `@element(before, value)` is `value`, which a list or a map is about to keep. `before` is the
/// number of bytes that were in use before the value was computed.
pub const ELEMENT: &str = "@element";
/// `@test(before, value)` is `value`, the result of a loop's test, of which nothing stays.
pub const TEST: &str = "@test";
/// `@equal(a, b, same)` compares two fields that were not converted. `same` says whether their JSON
/// is equal, and is null if one is absent.
pub const EQUAL: &str = "@equal";

pub const OVERLOADS: &[Overload] =
    &[function(ELEMENT, element), function(TEST, settled), function(EQUAL, equal)];

/// Gives back the memory that computing the second argument took, and returns that argument.
fn settled<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let (before, _): (i64, &dyn Val) = call.read()?;
    budget.return_to(before.try_into().map_err(|_| Fault::WrongTypes)?);
    call.args.pop().ok_or(Fault::WrongTypes)
}

fn element<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let value = settled(call, budget)?;
    budget.take(bytes_of(&*value))?;
    Ok(value)
}

fn equal<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    let (a, b, same): (&dyn Val, &dyn Val, &dyn Val) = call.read()?;
    let is_optional = |value: &dyn Val| value.get_type().name() == "optional_type";
    Ok(boolean(match bool::of(same) {
        Some(same) => same && is_optional(a) == is_optional(b),
        None => a.equals(b),
    }))
}
