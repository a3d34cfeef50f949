//! `grad` and `TRAIN`: from a query that gives a loss to its derivatives, and to steps against them.
//!
//! `trace` walks the query's plan. DataFusion works out which rows meet, on keys alone, and the
//! arithmetic is written on a tape, which the bridge differentiates and runs.

mod derivative;
mod gradient;
mod operand;
mod tables;
mod trace;
mod train;

pub(crate) use self::gradient::GradientPlanner;
pub(crate) use self::tables::TrainedColumn;
pub(crate) use self::trace::Loss;
pub(crate) use self::train::{Batches, Training};
