//! What EXPLAIN calls each operator.

use std::any::{Any, TypeId};

use super::gather::GatherSpec;
use super::graphs::GraphFunctionSpec;
use super::in_order::InOrderSpec;
use super::pair_sums::PairSumsSpec;
use super::random_matrix::{RandomMatrixSpec, RandomSumsSpec};
use super::search::AllPairsSpec;
use super::spool::{FillSpool, ReadSpool};
use super::statistics::StatisticsSpec;
use super::sum_product::SumProductSpec;
use super::tensor::TensorSpec;
use super::{Bm25Spec, Fallback, JoinSpec, KMeansSpec, Operator, PartitionTotalsSpec};

const NAMES: &[(TypeId, &str)] = &[
    (TypeId::of::<AllPairsSpec>(), "AllPairsExec"),
    (TypeId::of::<Bm25Spec>(), "Bm25Exec"),
    (TypeId::of::<Fallback>(), "FallbackExec"),
    (TypeId::of::<FillSpool>(), "WithExec"),
    (TypeId::of::<GatherSpec>(), "GatherExec"),
    (TypeId::of::<GraphFunctionSpec>(), "GraphFunctionExec"),
    (TypeId::of::<InOrderSpec>(), "InOrderExec"),
    (TypeId::of::<JoinSpec>(), "IntegerJoinExec"),
    (TypeId::of::<KMeansSpec>(), "KMeansExec"),
    (TypeId::of::<PairSumsSpec>(), "PairSumsExec"),
    (TypeId::of::<PartitionTotalsSpec>(), "PartitionTotalsExec"),
    (TypeId::of::<RandomMatrixSpec>(), "RandomMatrixExec"),
    (TypeId::of::<RandomSumsSpec>(), "RandomSumsExec"),
    (TypeId::of::<ReadSpool>(), "SpoolExec"),
    (TypeId::of::<StatisticsSpec>(), "StatisticsExec"),
    (TypeId::of::<SumProductSpec>(), "SumProductExec"),
    (TypeId::of::<TensorSpec>(), "TensorExec"),
];

pub(super) fn name_of_operator(operator: &dyn Operator) -> &'static str {
    let own = (operator as &dyn Any).type_id();
    NAMES.iter().find(|(id, _)| *id == own).map_or("OperatorExec", |(_, name)| name)
}
