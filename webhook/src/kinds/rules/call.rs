//! What hostmark's CEL functions are made of: their declarations, arguments, results and faults.

use std::fmt::Display;

use cel::{
    Context, ExecutionError,
    common::{
        types::{
            CelBool, CelDouble, CelDuration, CelInt, CelList, CelOptional, CelString, CelTimestamp,
        },
        value::{CowVal, Val},
    },
};
use chrono::{DateTime, FixedOffset, TimeDelta};

use super::{
    budget::{Budget, Exceeded},
    opaque::{Native, Opaque},
};

pub type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, Fault>;
pub type Function = for<'b, 'v> fn(&mut Call<'b, 'v>, &Budget) -> Outcome<'b, 'v>;

/// One overload of a function. Those of one name are tried in turn.
pub struct Overload {
    /// The name in a rule. One that starts with `@` can be called only by compiled code.
    pub name: &'static str,
    /// Whether it is called on a receiver, which is then its first argument.
    pub is_method: bool,
    pub function: Function,
}

pub const fn function(name: &'static str, function: Function) -> Overload {
    Overload { name, is_method: false, function }
}

pub const fn method(name: &'static str, function: Function) -> Overload {
    Overload { name, is_method: true, function }
}

/// Why a call has no result.
pub enum Fault {
    /// The overload does not take these arguments, though another might.
    WrongTypes,
    Failed(String),
    Interpreter(ExecutionError),
}

pub fn failed(cause: impl Display) -> Fault {
    Fault::Failed(cause.to_string())
}

impl From<Exceeded> for Fault {
    fn from(exceeded: Exceeded) -> Self {
        Self::Interpreter(exceeded.into())
    }
}

impl From<ExecutionError> for Fault {
    fn from(error: ExecutionError) -> Self {
        Self::Interpreter(error)
    }
}

/// One call of a function.
pub struct Call<'b, 'v> {
    pub args: Vec<CowVal<'b, 'v>>,
    pub scope: &'b Context<'b, 'v>,
}

impl<'v> Call<'_, 'v> {
    /// Reads all the arguments, as a tuple. An `Option` stands for one that may be left out.
    pub fn read<'a, T: Arguments<'a, 'v>>(&'a self) -> Result<T, Fault> {
        T::read(self.args.iter().map(|arg| &**arg)).ok_or(Fault::WrongTypes)
    }

    /// Reads the only argument.
    pub fn only<'a, T: Argument<'a, 'v>>(&'a self) -> Result<T, Fault> {
        self.read().map(|(only,)| only)
    }
}

/// A Rust type that a CEL value can be read as.
pub trait Argument<'a, 'v>: Sized {
    fn of(value: &'a (dyn Val + 'v)) -> Option<Self>;

    /// The value of an argument that was left out, if it may be.
    fn absent() -> Option<Self> {
        None
    }
}

macro_rules! arguments {
    ($($rust:ty = |$value:ident| $read:expr;)*) => {$(
        impl<'a, 'v> Argument<'a, 'v> for $rust {
            fn of($value: &'a (dyn Val + 'v)) -> Option<Self> {
                $read
            }
        }
    )*};
}

arguments! {
    &'a (dyn Val + 'v) = |value| Some(value);
    &'a str = |value| value.downcast_ref::<CelString>().map(CelString::inner);
    &'a CelList<'v> = |value| value.downcast_ref();
    &'a CelOptional<'v> = |value| value.downcast_ref();
    bool = |value| value.downcast_ref::<CelBool>().map(|it| *it.inner());
    i64 = |value| value.downcast_ref::<CelInt>().map(|it| *it.inner());
    f64 = |value| value.downcast_ref::<CelDouble>().map(|it| *it.inner());
    TimeDelta = |value| value.downcast_ref::<CelDuration>().map(|it| *it.inner());
    DateTime<FixedOffset> = |value| value.downcast_ref::<CelTimestamp>().map(|it| *it.inner());
}

impl<'a, 'v, T: Native> Argument<'a, 'v> for &'a T {
    fn of(value: &'a (dyn Val + 'v)) -> Option<Self> {
        value.downcast_ref::<Opaque>()?.get()
    }
}

impl<'a, 'v, T: Argument<'a, 'v>> Argument<'a, 'v> for Option<T> {
    fn of(value: &'a (dyn Val + 'v)) -> Option<Self> {
        T::of(value).map(Some)
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

/// A tuple of [`Argument`]s.
pub trait Arguments<'a, 'v: 'a>: Sized {
    fn read(values: impl Iterator<Item = &'a (dyn Val + 'v)>) -> Option<Self>;
}

macro_rules! tuples {
    ($(($($each:ident),+))*) => {$(
        impl<'a, 'v: 'a, $($each: Argument<'a, 'v>),+> Arguments<'a, 'v> for ($($each,)+) {
            fn read(mut values: impl Iterator<Item = &'a (dyn Val + 'v)>) -> Option<Self> {
                let all = ($(values.next().map_or_else($each::absent, $each::of)?,)+);
                values.next().is_none().then_some(all)
            }
        }
    )*};
}

tuples! { (A) (A, B) (A, B, C) (A, B, C, D) }

/// Reads an optional limit on a count. A negative one means that there is no limit.
pub fn at_most(limit: Option<i64>) -> usize {
    limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX)
}

pub fn boolean<'b, 'v>(value: bool) -> CowVal<'b, 'v> {
    CowVal::Borrowed(if value { &CelBool::TRUE } else { &CelBool::FALSE })
}

pub fn int<'b, 'v>(value: i64) -> CowVal<'b, 'v> {
    CowVal::owned(CelInt::from(value))
}

/// The result of a search, which is -1 if nothing was found.
pub fn position<'b, 'v>(found: Option<usize>) -> CowVal<'b, 'v> {
    int(found.and_then(|at| at.try_into().ok()).unwrap_or(-1))
}

pub fn double<'b, 'v>(value: f64) -> CowVal<'b, 'v> {
    CowVal::owned(CelDouble::from(value))
}

pub fn string<'b, 'v>(value: impl Into<String>) -> CowVal<'b, 'v> {
    CowVal::owned(CelString::from(value.into()))
}

pub fn list<'b, 'v>(items: Vec<Box<dyn Val + 'v>>) -> CowVal<'b, 'v> {
    CowVal::owned(CelList::from(items))
}

pub fn optional<'b, 'v>(value: Option<Box<dyn Val + 'v>>) -> CowVal<'b, 'v> {
    CowVal::owned(CelOptional::from(value))
}

pub fn native<'b, 'v>(value: impl Native) -> CowVal<'b, 'v> {
    CowVal::owned(Opaque::new(value))
}
