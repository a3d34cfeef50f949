//! The list of operators, and the form in which one can be sent to another process.

use std::any::{Any, TypeId};
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_plan::ExecutionPlan;
use serde::de::DeserializeOwned;

use super::exec::OperatorExec;
use super::graphs::GraphFunctionSpec;
use super::in_order::InOrderSpec;
use super::random_matrix::{RandomMatrixSpec, RandomSumsSpec};
use super::search::AllPairsSpec;
use super::spool::{FillSpool, ReadSpool};
use super::statistics::StatisticsSpec;
use super::sum_product::SumProductSpec;
use super::tensor::TensorSpec;
use super::{Bm25Spec, Fallback, KMeansSpec, Operator, Plan, ToJson};
use crate::exprs::with_attachments;
use crate::sources::SegmentScanExec;

struct Codec {
    /// As EXPLAIN shows it.
    name: &'static str,
    id: fn() -> TypeId,
    decode: fn(&str) -> serde_json::Result<Arc<dyn Operator>>,
}

const fn codec<O: Operator + DeserializeOwned>(name: &'static str) -> Codec {
    Codec {
        name,
        id: TypeId::of::<O>,
        decode: |json| Ok(Arc::new(serde_json::from_str::<O>(json)?)),
    }
}

const OPERATORS: &[Codec] = &[
    codec::<AllPairsSpec>("AllPairsExec"),
    codec::<Bm25Spec>("Bm25Exec"),
    codec::<Fallback>("FallbackExec"),
    codec::<FillSpool>("WithExec"),
    codec::<GraphFunctionSpec>("GraphFunctionExec"),
    codec::<InOrderSpec>("InOrderExec"),
    codec::<KMeansSpec>("KMeansExec"),
    codec::<RandomMatrixSpec>("RandomMatrixExec"),
    codec::<RandomSumsSpec>("RandomSumsExec"),
    codec::<ReadSpool>("SpoolExec"),
    codec::<StatisticsSpec>("StatisticsExec"),
    codec::<SumProductSpec>("SumProductExec"),
    codec::<TensorSpec>("TensorExec"),
];

pub(crate) fn name_of_operator(operator: &dyn Operator) -> &'static str {
    let id = (operator as &dyn Any).type_id();
    OPERATORS.iter().find(|codec| (codec.id)() == id).map_or("OperatorExec", |codec| codec.name)
}

/// One of gemmdb's operators, apart from its inputs.
#[derive(Debug, Clone)]
pub struct OperatorSpec {
    /// Which operator it is.
    pub name: String,
    /// What EXPLAIN shows after the name.
    pub description: String,
    /// Its fields as JSON, in which a number stands for each attachment.
    pub fields: String,
    /// The expressions, schemas and plans that it holds, for DataFusion's own codec.
    pub attachments: Vec<Arc<dyn Any + Send + Sync>>,
    /// The schema of its result.
    pub schema: SchemaRef,
}

impl OperatorSpec {
    /// The spec of `plan`'s top node, unless that is one of DataFusion's.
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<Self>> {
        let (fields, description): (&dyn ToJson, &str) =
            match (plan.downcast_ref::<OperatorExec>(), plan.downcast_ref::<SegmentScanExec>()) {
                (Some(exec), _) => (&*exec.operator, &exec.description),
                (_, Some(scan)) => (scan.spec(), ""),
                _ => return Ok(None),
            };
        let (fields, attachments) = with_attachments(Vec::new(), || fields.to_json());
        let fields = fields.map_err(|cause| internal_datafusion_err!("{cause}"))?;
        let (name, description) = (plan.name().into(), description.into());
        Ok(Some(Self { name, description, fields, attachments, schema: plan.schema() }))
    }

    /// The operator, over `inputs`.
    pub fn into_plan(self, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let Self { name, description, fields, attachments, schema } = self;
        let decode = || -> serde_json::Result<Plan> {
            match OPERATORS.iter().find(|codec| codec.name == name) {
                Some(codec) => Ok(OperatorExec::new(
                    (codec.decode)(&fields)?,
                    description.into(),
                    inputs,
                    schema,
                )),
                None if name == SegmentScanExec::static_name() => {
                    serde_json::from_str(&fields).map(SegmentScanExec::plan)
                }
                None => Err(serde::de::Error::custom("no operator has that name")),
            }
        };
        let (plan, _) = with_attachments(attachments, decode);
        plan.map_err(|cause| internal_datafusion_err!("the spec of {name} is not valid: {cause}"))
    }
}
