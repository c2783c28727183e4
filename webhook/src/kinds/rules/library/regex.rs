//! The functions that take a regular expression.

use cel::common::value::Val;

use crate::kinds::rules::{
    budget::{Budget, VALUE_BYTES},
    call::{
        Argument, Call, Fault, Outcome, Overload, at_most, boolean, failed, function, list, method,
        string,
    },
    pattern::{self, Pattern, Purpose},
};

pub const OVERLOADS: &[Overload] = &[
    function("matches", matches),
    method("matches", matches),
    method("find", find),
    method("findAll", find_all),
];

/// Runs `search` with a pattern that was compiled at start-up, or else compiles it now.
fn with_pattern<T>(
    pattern: &dyn Val,
    purpose: Purpose,
    budget: &Budget,
    search: impl FnOnce(&Pattern) -> Option<T>,
) -> Result<T, Fault> {
    let found = if let Some(compiled) = Argument::of(pattern) {
        search(compiled)
    } else {
        let text = Argument::of(pattern).ok_or(Fault::WrongTypes)?;
        budget.check(pattern::cost_of_compiling(text, purpose))?;
        search(&Pattern::new(text, purpose, pattern::COMPUTED_BYTES).map_err(failed)?)
    };
    found.ok_or_else(|| failed("the search was stopped"))
}

fn matches<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let (text, pattern) = call.read()?;
    with_pattern(pattern, Purpose::Test, budget, |it| it.is_match(text, budget)).map(boolean)
}

fn find<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let (text, pattern): (&str, _) = call.read()?;
    let found = with_pattern(pattern, Purpose::Find, budget, |it| it.find(text, 0, budget).ok())?;
    Ok(string(found.map_or("", |span| &text[span])))
}

fn find_all<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let (text, pattern, limit): (&str, _, _) = call.read()?;
    with_pattern(pattern, Purpose::Find, budget, |pattern| {
        let (mut all, mut from, mut previous_end) = (Vec::new(), 0, None);
        while all.len() < at_most(limit)
            && from <= text.len()
            && let Some(span) = pattern.find(text, from, budget).ok()?
        {
            // An empty match right after another match does not count.
            if previous_end.replace(span.end) != Some(span.end) {
                budget.take(2 * VALUE_BYTES + span.len()).ok()?;
                all.push(string(&text[span.clone()]).into_owned());
            }
            let next = text[span.end..].chars().next().map_or(1, char::len_utf8);
            from = span.end + if span.is_empty() { next } else { 0 };
        }
        Some(list(all))
    })
}
