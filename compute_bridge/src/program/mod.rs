//! The tensor program: a graph of a few kinds of node, which runs as fused stages on one device.
//!
//! `shapes` checks it against its inputs, `gathers` moves heavy work before a gather that repeats rows,
//! `fusion` cuts it into stages, and `tiles` runs those on the CPU. `interpreter` is the reference.
//! A `tape` builds the program of a loss, and of its gradient.

mod fusion;
mod gathers;
mod interpreter;
mod node;
mod schedule;
mod shapes;
mod stages;
mod tape;
mod tiles;

pub use self::interpreter::interpret;
pub use self::node::{Node, Program, Value};
pub(crate) use self::schedule::Schedule;
pub use self::shapes::Shape;
pub(crate) use self::stages::{Single, Stages, with_stage};
pub use self::tape::{Constant, Entries, Index, Method, Optimizer, Parameter, Recorded, Tape, Var};
pub(crate) use self::tape::{Pass, Role, StepProgram};
