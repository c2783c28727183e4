//! The functions that take lists as sets.

use std::collections::HashMap;

use cel::common::{
    types::{CelList, CelUInt},
    value::Val,
};

use crate::kinds::rules::{
    budget::{Budget, Exceeded, VALUE_BYTES},
    call::{Argument, Overload, boolean, function},
};

pub const OVERLOADS: &[Overload] = &[
    function("sets.contains", |call, budget| {
        let (all, part) = call.read()?;
        Ok(boolean(!has_item(part, false, all, budget)?))
    }),
    function("sets.equivalent", |call, budget| {
        let (a, b) = call.read()?;
        Ok(boolean(!has_item(a, false, b, budget)? && !has_item(b, false, a, budget)?))
    }),
    function("sets.intersects", |call, budget| {
        let (a, b) = call.read()?;
        Ok(boolean(has_item(a, true, b, budget)?))
    }),
];

/// Whether `items` has one that is in `other` or, without `is_in`, one that is not.
fn has_item(
    items: &CelList,
    is_in: bool,
    other: &CelList,
    budget: &Budget,
) -> Result<bool, Exceeded> {
    let before = budget.bytes_in_use();
    let mut set = Set::default();
    other.iter().try_for_each(|item| set.add(&**item, budget))?;
    let mut found = items.iter().map(|item| set.contains(&**item, budget));
    let found = found.find(|found| *found != Ok(!is_in)).transpose()?;
    budget.return_to(before);
    Ok(found.is_some())
}

/// A set of values. Strings and numbers are found at once, and other values by a search.
#[derive(Default)]
pub struct Set<'a>(HashMap<Hashed<'a>, Vec<&'a dyn Val>>);

/// What equal values have in common, whatever their types.
type Hashed<'a> = (Option<&'a str>, Option<u64>);

impl<'a> Set<'a> {
    pub fn add(&mut self, value: &'a dyn Val, budget: &Budget) -> Result<(), Exceeded> {
        budget.take(2 * VALUE_BYTES)?;
        self.0.entry(hashed(value)).or_default().push(value);
        Ok(())
    }

    pub fn contains(&self, value: &'a dyn Val, budget: &Budget) -> Result<bool, Exceeded> {
        budget.check(0)?;
        Ok(self.0.get(&hashed(value)).is_some_and(|all| all.iter().any(|it| value.equals(*it))))
    }
}

#[expect(clippy::cast_precision_loss, reason = "the interpreter compares mixed numbers so")]
fn hashed(value: &dyn Val) -> Hashed<'_> {
    let unsigned = || value.downcast_ref::<CelUInt>().map(|number| *number.inner() as f64);
    let number = f64::of(value).or_else(unsigned).or_else(|| Some(i64::of(value)? as f64));
    (Argument::of(value), number.map(|number| number.abs().to_bits()))
}
