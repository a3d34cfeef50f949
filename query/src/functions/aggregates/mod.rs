//! Aggregates of vectors and matrices.

mod arg_extreme;
mod bulk;
mod matrix_agg;
mod mode;
mod observations;
mod reduce;
mod stack;
mod statistics;
mod totals;

use std::sync::Arc;

use compute_bridge::Reduce;
use datafusion::logical_expr::AggregateUDF;

pub(crate) use self::arg_extreme::ArgExtreme;
pub(crate) use self::matrix_agg::MatrixAgg;
pub(crate) use self::observations::without_null_rows;
pub(crate) use self::reduce::ReduceTensors;
pub(crate) use self::statistics::{Kind as StatisticKind, Statistic};
use super::manual::Topic;
use crate::runtime::Engine;

pub(crate) const TOPICS: &[Topic] = &[
    (
        "Aggregates",
        &[reduce::MANUAL, stack::MANUAL, matrix_agg::MANUAL, arg_extreme::MANUAL, mode::MANUAL],
    ),
    ("Statistics", &[statistics::MANUAL]),
];

pub(crate) fn all(engine: &Arc<Engine>) -> impl Iterator<Item = AggregateUDF> {
    let reductions = [Reduce::Sum, Reduce::Mean, Reduce::Min, Reduce::Max]
        .map(|reduce| ReduceTensors::new(reduce).into());
    reductions
        .into_iter()
        .chain([
            stack::Stack::new().into(),
            mode::Mode::new().into(),
            MatrixAgg::new(engine.clone()).into(),
        ])
        .chain([false, true].map(|is_max| ArgExtreme::new(is_max).into()))
        .chain(Statistic::all(engine).map(AggregateUDF::from))
}
