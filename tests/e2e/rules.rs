//! Tests of CEL rules against a real API server.
