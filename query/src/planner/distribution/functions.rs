//! How a worker gets each function of a fragment. A name is enough only for those that a session has
//! registered: planning puts others in their place, some of them under the same names.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use compute_bridge::Function;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference, not_impl_datafusion_err, plan_err};
use datafusion::execution::{FunctionRegistry, SessionStateDefaults, TaskContext};
use datafusion::logical_expr::{AggregateUDF, Extension, LogicalPlan, ScalarUDF};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use serde::{Deserialize, Serialize};

use super::encoding::{external, malformed};
use crate::exprs::ensure::Ensure;
use crate::exprs::{Approximately, CheckedCast, InBuckets, StateOf};
use crate::functions::aggregates::Statistic;
use crate::functions::{
    Concat, Distance, Elementwise, ForeignFunction, GemmFunction, Reshape, SimpleFunction, Slice,
    StencilFunction,
};
use crate::planner::subqueries::sole::SoleValue;
use crate::runtime::{Engine, Settings};
use crate::types::tensor::TensorType;

static SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> =
    LazyLock::new(SessionStateDefaults::default_scalar_functions);
static AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> =
    LazyLock::new(SessionStateDefaults::default_aggregate_functions);

/// A type is in Arrow's notation.
#[derive(Serialize, Deserialize)]
enum Scalar {
    OfDataFusion,
    Distance(Distance),
    Elementwise { function: Function, is_bare: [bool; 2] },
    Simple { size_is_open: bool },
    Gemm { transposed: [bool; 2] },
    Stencil,
    Reshape(String),
    Slice(Range<usize>),
    Concat,
    Cast { target: String, failure_is_null: bool },
    Approximately,
    Ensure(String),
    SoleValue,
    InBuckets,
}

#[derive(Serialize, Deserialize)]
enum Aggregate {
    Registered,
    OfDataFusion,
    Statistic { components: Option<usize> },
    StateOf(Box<Aggregate>),
}

#[derive(Debug)]
pub(super) struct Functions {
    registry: Arc<TaskContext>,
    engine: Arc<Engine>,
}

impl Functions {
    pub fn new(registry: Arc<TaskContext>) -> Result<Self> {
        Ok(Self { engine: Settings::engine(registry.session_config().options())?, registry })
    }

    fn describe(&self, function: &AggregateUDF) -> Aggregate {
        let own = function.inner();
        if let Some(StateOf(whole)) = own.downcast_ref() {
            Aggregate::StateOf(Box::new(self.describe(whole)))
        } else if let Some(&Statistic { components, .. }) = own.downcast_ref() {
            Aggregate::Statistic { components }
        } else if self.registry.udaf(function.name()).is_ok_and(|it| *it == *function) {
            Aggregate::Registered
        } else {
            Aggregate::OfDataFusion
        }
    }

    fn aggregate(&self, name: &str, description: Aggregate) -> Option<Arc<AggregateUDF>> {
        let registered = self.registry.udaf(name).ok();
        match description {
            Aggregate::Registered => registered,
            Aggregate::OfDataFusion => AGGREGATES.iter().find(|it| it.name() == name).cloned(),
            Aggregate::Statistic { components } => {
                let kernels = Settings::kernels(self.registry.session_config().options());
                let statistic =
                    registered?.inner().downcast_ref::<Statistic>()?.with_kernels(kernels);
                Some(Arc::new(statistic.with_components(components).into()))
            }
            Aggregate::StateOf(whole) => {
                Some(Arc::new(StateOf(self.aggregate(name, *whole)?).into()))
            }
        }
    }

    fn scalar(&self, name: &str, description: Scalar) -> Option<ScalarUDF> {
        let engine = self.engine.clone();
        Some(match description {
            Scalar::OfDataFusion => ScalarUDF::clone(SCALARS.iter().find(|it| it.name() == name)?),
            Scalar::Distance(distance) => distance.into(),
            Scalar::Elementwise { function, is_bare } => Elementwise::new(function, is_bare).into(),
            Scalar::Simple { size_is_open } => {
                SimpleFunction::named(name, size_is_open, engine)?.into()
            }
            Scalar::Gemm { transposed } => {
                let mut gemm = GemmFunction::new(engine);
                gemm.transposed = transposed;
                gemm.into()
            }
            Scalar::Stencil => StencilFunction::new(engine).into(),
            Scalar::Reshape(result) => {
                Reshape::new(TensorType::of(&result.parse::<DataType>().ok()?)?).into()
            }
            Scalar::Slice(range) => Slice::new(range).into(),
            Scalar::Concat => Concat::new().into(),
            Scalar::Cast { target, failure_is_null } => {
                CheckedCast::new(target.parse().ok()?, failure_is_null).into()
            }
            Scalar::Approximately => Approximately::new().into(),
            Scalar::Ensure(message) => Ensure::new(message).into(),
            Scalar::SoleValue => SoleValue::new().into(),
            Scalar::InBuckets => InBuckets::new().into(),
        })
    }
}

fn describe_scalar(function: &ScalarUDF) -> Scalar {
    let own = function.inner();
    match () {
        _ if let Some(distance) = own.downcast_ref::<Distance>() => {
            Scalar::Distance(distance.clone())
        }
        _ if let Some(&Elementwise { function, is_bare, .. }) = own.downcast_ref() => {
            Scalar::Elementwise { function, is_bare }
        }
        _ if let Some(&SimpleFunction { size_is_open, .. }) = own.downcast_ref() => {
            Scalar::Simple { size_is_open }
        }
        _ if let Some(&GemmFunction { transposed, .. }) = own.downcast_ref() => {
            Scalar::Gemm { transposed }
        }
        _ if let Some(Reshape { result, .. }) = own.downcast_ref() => {
            Scalar::Reshape(result.data_type().to_string())
        }
        _ if let Some(Slice { range, .. }) = own.downcast_ref() => Scalar::Slice(range.clone()),
        _ if let Some(Ensure { message, .. }) = own.downcast_ref() => {
            Scalar::Ensure(message.clone())
        }
        _ if let Some(CheckedCast { target, failure_is_null, .. }) = own.downcast_ref() => {
            Scalar::Cast { target: target.to_string(), failure_is_null: *failure_is_null }
        }
        _ if own.is::<StencilFunction>() => Scalar::Stencil,
        _ if own.is::<Concat>() => Scalar::Concat,
        _ if own.is::<Approximately>() => Scalar::Approximately,
        _ if own.is::<SoleValue>() => Scalar::SoleValue,
        _ if own.is::<InBuckets>() => Scalar::InBuckets,
        _ => Scalar::OfDataFusion,
    }
}

impl LogicalExtensionCodec for Functions {
    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        if function.inner().is::<ForeignFunction>() {
            return plan_err!("only this process has the function {}", function.name());
        }
        match self.registry.udf(function.name()).is_ok_and(|it| *it == *function) {
            true => Ok(()),
            false => serde_json::to_writer(bytes, &describe_scalar(function)).map_err(external),
        }
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        let function = self.scalar(name, serde_json::from_slice(bytes).map_err(external)?);
        function.map(Arc::new).ok_or_else(|| not_impl_datafusion_err!("{name} cannot be sent"))
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        serde_json::to_writer(bytes, &self.describe(function)).map_err(external)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        let function = self.aggregate(name, serde_json::from_slice(bytes).map_err(external)?);
        function.ok_or_else(|| not_impl_datafusion_err!("{name} cannot be sent"))
    }

    // An expression holds no node and no table.

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> Result<()> {
        Err(malformed())
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        Err(malformed())
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> Result<()> {
        Err(malformed())
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        Err(malformed())
    }
}
