//! Tests of the bridge through its public interface.
#![allow(clippy::unwrap_used, clippy::panic)]

mod cases;
mod conformance;
mod graph;
mod placement;
mod support;
