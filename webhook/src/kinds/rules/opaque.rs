//! The values that the interpreter does not know, such as quantities and URLs.

use std::{any::Any, fmt::Debug, sync::Arc};

use cel::common::{
    types::Type,
    value::{StaticVal, Val},
};

/// A Rust type that rules can hold as a value.
pub trait Native: Any + Debug + Send + Sync + Sized {
    const TYPE: &'static Type;

    /// What `==` gives.
    fn equals(&self, _other: &Self) -> bool {
        false
    }

    /// The memory that the value holds on the heap.
    fn heap_bytes(&self) -> usize {
        0
    }
}

/// A [`Native`] value, as the interpreter sees it. A clone shares it.
#[derive(Clone, Debug)]
pub struct Opaque {
    value: Arc<dyn Any + Send + Sync>,
    cel_type: &'static Type,
    equals: fn(&Self, &Self) -> bool,
    pub bytes: usize,
}

impl Opaque {
    pub fn new<T: Native>(value: T) -> Self {
        Self {
            bytes: size_of::<Self>() + size_of::<T>() + value.heap_bytes(),
            value: Arc::new(value),
            cel_type: T::TYPE,
            equals: |a, b| a.get::<T>().zip(b.get()).is_some_and(|(a, b)| a.equals(b)),
        }
    }

    pub fn get<T: Native>(&self) -> Option<&T> {
        self.value.downcast_ref()
    }
}

impl Val for Opaque {
    fn get_type(&self) -> &Type {
        self.cel_type
    }

    fn cel_type() -> &'static Type {
        HIDDEN_TYPE
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref::<Self>().is_some_and(|other| (self.equals)(self, other))
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Opaque {}

/// The type of the values that only hostmark's own functions get to see.
pub const HIDDEN_TYPE: &Type = &cel::common::types::UNKNOWN_TYPE;
