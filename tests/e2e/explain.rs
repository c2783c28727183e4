//! Tests of `hostmark explain`.
