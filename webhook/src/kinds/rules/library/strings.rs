//! The functions on strings that can multiply their input, or in which the interpreter differs from
//! the API server.

use cel::common::types::CelList;

use crate::kinds::rules::{
    budget::{Budget, VALUE_BYTES},
    call::{
        Argument, Call, Fault, Outcome, Overload, at_most, failed, int, list, method, position,
        string,
    },
};

pub const OVERLOADS: &[Overload] = &[
    method("replace", replace),
    method("split", split),
    method("join", join),
    method("indexOf", index_of),
    method("lastIndexOf", last_index_of),
];

fn replace<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let (subject, from, to, limit): (&str, &str, &str, _) = call.read()?;
    let count = subject.matches(from).take(at_most(limit)).count();
    budget.take(count.saturating_mul(to.len()).saturating_add(subject.len()))?;
    Ok(string(subject.replacen(from, to, count)))
}

fn split<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let (subject, separator, limit): (&str, &str, _) = call.read()?;
    let mut parts = Vec::new();
    let mut rest = Some(subject).filter(|_| !subject.is_empty() || !separator.is_empty());
    while let Some(remaining) = rest.filter(|_| parts.len() < at_most(limit)) {
        let cut = if parts.len() + 1 == at_most(limit) {
            None
        } else if separator.is_empty() {
            remaining.char_indices().nth(1).map(|(at, _)| remaining.split_at(at))
        } else {
            remaining.split_once(separator)
        };
        let part = cut.map_or(remaining, |(part, _)| part);
        budget.take(2 * VALUE_BYTES + part.len())?;
        parts.push(string(part).into_owned());
        rest = cut.map(|(_, after)| after);
    }
    Ok(list(parts))
}

fn join<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let (items, separator): (&CelList, Option<&str>) = call.read()?;
    let separator = separator.unwrap_or_default();
    let parts: Option<Vec<&str>> = items.iter().map(|item| Argument::of(&**item)).collect();
    let parts = parts.ok_or(Fault::WrongTypes)?;
    budget.take(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(string(parts.join(separator)))
}

fn index_of<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    search(call, |subject, needle, from| {
        let from = from.unwrap_or(0);
        Some(from + subject[from..].find(needle)?)
    })
}

fn last_index_of<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    search(call, |subject, needle, from| {
        let end = from.map_or(subject.len(), |from| from + needle.len());
        subject[..subject.floor_char_boundary(end)].rfind(needle)
    })
}

/// Runs a search that counts in bytes, for a rule that counts in characters. The interpreter's own
/// search takes the product of the two lengths.
fn search<'b, 'v>(
    call: &Call<'b, 'v>,
    find: impl Fn(&str, &str, Option<usize>) -> Option<usize>,
) -> Outcome<'b, 'v> {
    let (subject, needle, offset): (&str, &str, Option<i64>) = call.read()?;
    let found = match offset {
        None => find(subject, needle, None),
        // The API server finds an empty string at any offset, even outside the subject.
        Some(offset) if needle.is_empty() => return Ok(int(offset)),
        Some(offset) => {
            let out_of_range = |_| failed(format_args!("index out of range: {offset}"));
            let start = subject.char_indices().nth(offset.try_into().map_err(out_of_range)?);
            start.and_then(|(at, _)| find(subject, needle, Some(at)))
        }
    };
    Ok(position(found.map(|at| subject[..at].chars().count())))
}
