//! The limits on the time and memory of CEL rules.
//!
//! The interpreter cannot be interrupted, and does not count what it allocates. So compilation
//! makes every loop read the variable [`MAY_GO_ON`] on each iteration, and sends whatever can grow
//! faster than its input through the functions of `library`, which ask the [`Budget`] first.

use std::{
    any::Any,
    fmt,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use cel::{
    Context, ExecutionError,
    common::{
        types::{
            CelBool, CelBytes, CelInt, CelList, CelMap, CelNull, CelOptional, CelString, Type,
        },
        value::{CowVal, StaticVal, Val},
    },
    context::VariableResolver,
};
use parking_lot::Mutex;

use super::opaque::{HIDDEN_TYPE, Opaque};

// These names are no valid CEL identifiers, so no rule can use them.
/// The variable that says whether the rules are still within their limits.
pub const MAY_GO_ON: &str = "@mayGoOn";
/// The variable that holds the number of bytes in use.
pub const BYTES_IN_USE: &str = "@bytesInUse";
/// The variable through which a function finds the budget.
const BUDGET: &str = "@budget";

/// What the interpreter needs for one value in a list, apart from the value's contents.
pub const VALUE_BYTES: usize = 56;
/// What it needs for one entry of a map, apart from the value and the key's text.
pub const ENTRY_BYTES: usize = 80;
/// What it needs for the table of a map, however few its entries.
pub const TABLE_BYTES: usize = 128;

/// How much time and memory all the rules of one review may take.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub time: Duration,
    pub bytes: usize,
}

impl Allowance {
    /// The most that rules ever get. The time is well inside the API server's timeout.
    pub const FULL: Self = Self { time: Duration::from_secs(2), bytes: 24 << 20 };

    /// Starts the time, by the clock that `now` reads.
    pub fn starting(self, now: fn() -> Instant) -> RuleLimits {
        RuleLimits { now, deadline: now() + self.time, bytes: self.bytes }
    }
}

/// An [`Allowance`] whose time is running. The caller supplies the clock.
#[derive(Clone, Copy, Debug)]
pub struct RuleLimits {
    now: fn() -> Instant,
    deadline: Instant,
    bytes: usize,
}

/// The limit that the rules have reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exceeded {
    Time,
    /// The limit, in bytes.
    Memory(usize),
}

/// Keeps the rules of one review within their limits. Once one is reached, all work is refused
/// until the rule [ends](Self::end_rule).
#[derive(Debug)]
pub struct Budget {
    limits: RuleLimits,
    bytes_in_use: AtomicUsize,
    /// The memory of the values of `variables`, which outlive the rule that computed them.
    bytes_kept: AtomicUsize,
    exceeded: Mutex<Option<Exceeded>>,
    was_cut_short: AtomicBool,
}

impl Budget {
    pub fn new(limits: RuleLimits) -> Self {
        Self {
            limits,
            bytes_in_use: AtomicUsize::new(0),
            bytes_kept: AtomicUsize::new(0),
            exceeded: Mutex::default(),
            was_cut_short: AtomicBool::new(false),
        }
    }

    /// Calls `work` with the budget of the rule that runs in `scope`.
    pub fn of<T>(
        scope: &Context<'_, '_>,
        work: impl FnOnce(&Self) -> Result<T, ExecutionError>,
    ) -> Result<T, ExecutionError> {
        let variable = scope.get_variable(BUDGET);
        let budget = variable.as_ref().and_then(|variable| variable.downcast_ref::<Self>());
        work(budget.ok_or_else(|| ExecutionError::undeclared_reference(BUDGET))?)
    }

    /// Fails unless there is time for another step of work, and room for `bytes` more.
    pub fn check(&self, bytes: usize) -> Result<(), Exceeded> {
        let RuleLimits { now, deadline, bytes: most } = self.limits;
        let mut exceeded = self.exceeded.lock();
        let taken = self.bytes_in_use() + self.bytes_kept.load(Ordering::Relaxed);
        if taken.saturating_add(bytes) > most {
            exceeded.get_or_insert(Exceeded::Memory(most));
        } else if now() >= deadline {
            exceeded.get_or_insert(Exceeded::Time);
        }
        exceeded.map_or(Ok(()), Err)
    }

    /// Like [`check`](Self::check), and then counts the `bytes` as in use.
    pub fn take(&self, bytes: usize) -> Result<(), Exceeded> {
        self.check(bytes)?;
        self.bytes_in_use.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Like [`take`](Self::take), but only [`release_kept`](Self::release_kept) gives these back.
    pub fn keep(&self, bytes: usize) -> Result<(), Exceeded> {
        self.check(bytes)?;
        self.bytes_kept.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    pub fn release_kept(&self) {
        self.bytes_kept.store(0, Ordering::Relaxed);
    }

    pub fn bytes_in_use(&self) -> usize {
        self.bytes_in_use.load(Ordering::Relaxed)
    }

    /// Gives back all that was taken since [`bytes_in_use`](Self::bytes_in_use) was `earlier`.
    pub fn return_to(&self, earlier: usize) {
        self.bytes_in_use.store(earlier, Ordering::Relaxed);
    }

    /// Returns the limit that a rule has reached, if any. The next rule may use its memory again.
    pub fn end_rule(&self) -> Option<Exceeded> {
        let exceeded = self.exceeded.lock().take();
        self.was_cut_short.fetch_or(exceeded.is_some(), Ordering::Relaxed);
        exceeded
    }

    /// Whether any rule has ended at a limit.
    pub fn was_cut_short(&self) -> bool {
        self.was_cut_short.load(Ordering::Relaxed)
    }
}

/// Estimates the memory of a value. Borrowed text counts too, because a function may copy it.
pub fn bytes_of(value: &dyn Val) -> usize {
    let contents = if let Some(text) = value.downcast_ref::<CelString>() {
        text.len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.iter().map(|item| bytes_of(&**item)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let entries = map.iter().map(|(key, value)| bytes_of(key.inner()) + bytes_of(&**value));
        TABLE_BYTES + entries.sum::<usize>() + map.len() * (ENTRY_BYTES - VALUE_BYTES)
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, bytes_of)
    } else if let Some(opaque) = value.downcast_ref::<Opaque>() {
        opaque.bytes
    } else {
        value.downcast_ref::<CelBytes>().map_or(0, |bytes| bytes.inner().len())
    };
    VALUE_BYTES + contents
}

impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time => f.write_str("the rules ran out of time"),
            Self::Memory(most) => write!(f, "the rules need more than {} MiB", most >> 20),
        }
    }
}

impl From<Exceeded> for ExecutionError {
    fn from(exceeded: Exceeded) -> Self {
        Self::InternalError(exceeded.to_string())
    }
}

impl VariableResolver for Budget {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        match variable {
            MAY_GO_ON if self.check(0).is_ok() => Some(CowVal::Borrowed(&CelBool::TRUE)),
            MAY_GO_ON => Some(CowVal::Borrowed(&CelBool::FALSE)),
            BYTES_IN_USE => {
                Some(CowVal::owned(CelInt::from(i64::try_from(self.bytes_in_use()).ok()?)))
            }
            BUDGET => Some(CowVal::Borrowed(self)),
            _ => None,
        }
    }
}

/// A function can reach nothing but values, so the budget poses as one.
impl Val for Budget {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        HIDDEN_TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(CelNull)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Budget {}
