//! The functions that rules may call: those of a `ValidatingAdmissionPolicy` on Kubernetes 1.34,
//! and the interpreter's own.
//!
//! Most of the interpreter's functions give the API server's answer, and take time and memory in
//! proportion to their arguments, which the [`Budget`] has already counted. All others are written
//! here, and compilation puts them in the place of a call.

mod comprehensions;
mod conversions;
mod format;
mod formats;
pub mod limits;
pub mod lists;
mod network;
pub mod optionals;
mod quantity;
mod regex;
mod semver;
mod sets;
mod strings;
pub mod time;
mod url;

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, LazyLock},
};

use cel::{Context, Env, ExecutionError, FunctionContext, common::value::CowVal, extensions};

use super::{
    budget::Budget,
    call::{Call, Fault, Overload},
    variables,
};

const LIBRARIES: [&[Overload]; 16] = [
    comprehensions::OVERLOADS,
    conversions::OVERLOADS,
    format::OVERLOADS,
    formats::OVERLOADS,
    limits::OVERLOADS,
    lists::OVERLOADS,
    network::OVERLOADS,
    optionals::OVERLOADS,
    quantity::OVERLOADS,
    regex::OVERLOADS,
    semver::OVERLOADS,
    sets::OVERLOADS,
    strings::OVERLOADS,
    time::OVERLOADS,
    url::OVERLOADS,
    variables::OVERLOADS,
];

type Resolved<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;
type Boxed =
    Box<dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> Resolved<'b, 'v> + Send + Sync>;

/// The interpreter's standard library and four of its extensions, with hostmark's macros and types.
pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // In the API server, the last entry of a key counts.
    env.set_error_on_duplicate_map_keys(false);
    for extension in [
        extensions::strings,
        extensions::lists,
        extensions::math,
        extensions::encoders,
        comprehensions::add_macros,
        network::add_types,
    ] {
        // This fails only when two libraries declare one name, which the tests would show.
        let _ = env.add_extension(extension);
    }
    Arc::new(env)
});

/// The context that all reviews share, because building one costs more than the rest of a review.
pub static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for overload in overloads() {
        by_name.entry(compiled_name(overload)).or_default().push(overload);
    }
    let mut root = Context::with_env(ENV.clone());
    for (name, overloads) in by_name {
        let boxed: Boxed = Box::new(move |context| {
            let call = Call { args: mem::take(&mut context.args), scope: context.ptx };
            Budget::of(context.ptx, |budget| dispatch(&overloads, call, budget))
        });
        // This fails only for a name that the interpreter has, and none of those has an `@`.
        let _ = root.add_function(&name, boxed);
    }
    root
});

fn overloads() -> impl Iterator<Item = &'static Overload> {
    LIBRARIES.into_iter().flatten()
}

/// The name under which compiled code calls hostmark's function `name`, if there is one. It takes a
/// method's receiver as its first argument.
pub fn replacement_of(name: &str, is_method: bool) -> Option<String> {
    overloads().find(|it| it.name == name && it.is_method == is_method).map(compiled_name)
}

fn compiled_name(overload: &Overload) -> String {
    let prefix = if overload.is_method { "@." } else { "@" };
    [prefix, overload.name.trim_start_matches('@')].concat()
}

/// Calls the first of the overloads of one name that takes the arguments, or else the
/// interpreter's own function of that name.
fn dispatch<'b, 'v>(
    overloads: &[&Overload],
    mut call: Call<'b, 'v>,
    budget: &Budget,
) -> Resolved<'b, 'v> {
    let Overload { name, is_method, .. } = *overloads[0];
    if !name.starts_with('@') {
        budget.check(0)?;
    }
    for overload in overloads {
        match (overload.function)(&mut call, budget) {
            Ok(value) => return Ok(value),
            Err(Fault::WrongTypes) => {}
            Err(Fault::Failed(cause)) => return Err(ExecutionError::function_error(name, cause)),
            Err(Fault::Interpreter(error)) => return Err(error),
        }
    }
    if !is_method && let Some(original) = ENV.find_overload(name, &call.args) {
        return original(call.args);
    }
    let name = name.trim_start_matches('@');
    let types = call.args.iter().map(|arg| arg.get_type().name().to_owned()).collect();
    Err(if is_method {
        ExecutionError::no_such_member_overload(name, types)
    } else {
        ExecutionError::no_such_overload(name, types)
    })
}
