//! TABLESAMPLE and USING SAMPLE. Each row draws a number, and the sample is the rows with the smallest.
//!
//! With a seed, a row's draw follows from its values and from how many equal rows came before. So
//! the sample does not depend on the order in which threads deliver the rows.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::Float64Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::functions::math::random;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, ident, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{
    self, TableFactor, TableSample, TableSampleKind, TableSampleQuantity, TableSampleSeed,
    TableSampleUnit,
};

use super::refuse_clauses;
use crate::compat::optimizer::NO_LIMIT;

const DRAW: &str = "sample draw";
const FINGERPRINT: &str = "sample fingerprint";
const OCCURRENCE: &str = "sample occurrence";

#[derive(Debug)]
pub(super) struct SamplePlanner;

impl RelationPlanner for SamplePlanner {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let clause = match &mut relation {
            TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. } => {
                sample.take()
            }
            _ => None,
        };
        let Some(
            TableSampleKind::BeforeTableAlias(clause) | TableSampleKind::AfterTableAlias(clause),
        ) = clause
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let plan = Sample::new(*clause, context)?.of(context.plan(relation)?)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// `input` under a USING SAMPLE, which comes as a `call` with its size, its unit and any seed.
pub(crate) fn using_sample(
    call: ast::Expr,
    input: LogicalPlan,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let mut values = Vec::new();
    let _ = ast::visit_expressions(&call, |it| {
        values.extend(matches!(it, ast::Expr::Value(_)).then(|| it.clone()));
        ControlFlow::<()>::Continue(())
    });
    let [size, unit, seed @ ..] = &values[..] else {
        return plan_err!("PREWHERE is not supported");
    };
    let size = Size::new(constant(size.clone(), context), unit.to_string() == "true")?;
    Sample { size, seed: seed.first().map(ToString::to_string) }.of(input)
}

struct Sample {
    size: Size,
    /// As it was written.
    seed: Option<String>,
}

enum Size {
    Rows(usize),
    Fraction(f64),
}

impl Size {
    fn new(amount: Option<f64>, is_percent: bool) -> Result<Self> {
        Ok(match (amount, is_percent) {
            (Some(percent @ 0.0..=100.0), true) => Size::Fraction(percent / 100.0),
            (Some(rows @ 0.0..), false) if rows.fract() == 0.0 => {
                Size::Rows((rows as usize).min(NO_LIMIT))
            }
            (_, true) => return plan_err!("a sample takes a constant from 0 to 100 PERCENT"),
            (_, false) => return plan_err!("a sample takes a constant, whole number of ROWS"),
        })
    }
}

impl Sample {
    fn new(clause: TableSample, context: &mut dyn RelationPlannerContext) -> Result<Self> {
        // SYSTEM lets an engine choose the blocks, and here each is one row.
        let TableSample { modifier: _, name: method, quantity, seed, bucket, offset } = clause;
        refuse_clauses(
            "TABLESAMPLE",
            &[(bucket.is_some(), "BUCKET"), (offset.is_some(), "OFFSET")],
        )?;
        let TableSampleQuantity { parenthesized: _, value, unit } =
            quantity.ok_or_else(|| plan_datafusion_err!("TABLESAMPLE needs a size"))?;
        let is_percent = unit.map_or(method.is_some(), |unit| unit == TableSampleUnit::Percent);
        let size = Size::new(constant(value, context), is_percent)?;
        let seed = seed.map(|TableSampleSeed { modifier: _, value }| value.to_string());
        if seed.as_ref().is_some_and(|seed| seed.parse::<f64>().is_err()) {
            return plan_err!("the seed of TABLESAMPLE must be written as a number");
        }
        Ok(Self { size, seed })
    }

    fn of(self, input: LogicalPlan) -> Result<LogicalPlan> {
        let columns: Vec<_> = input.schema().columns().into_iter().map(Expr::Column).collect();
        let with = |more: Expr, name| columns.iter().cloned().chain([more.alias(name)]);
        // The LIMIT keeps the draw from being pushed into a join or an aggregation.
        let rows = LogicalPlanBuilder::from(input).limit(0, Some(NO_LIMIT))?;
        let drawn = match self.seed {
            None => rows.project(with(random().call(Vec::new()), DRAW))?,
            Some(seed) => {
                let occurrence = row_number().partition_by(vec![ident(FINGERPRINT)]).build()?;
                let draw = Draw::call(vec![lit(seed), ident(FINGERPRINT), ident(OCCURRENCE)]);
                rows.project(with(Draw::call(columns.clone()), FINGERPRINT))?
                    .window([occurrence.alias(OCCURRENCE)])?
                    .project(with(draw, DRAW))?
            }
        };
        let sample = match self.size {
            Size::Rows(count) => drawn.sort_by([ident(DRAW)])?.limit(0, Some(count))?,
            Size::Fraction(fraction) => drawn.filter(ident(DRAW).lt(lit(fraction)))?,
        };
        sample.project(columns)?.build()
    }
}

fn constant(value: ast::Expr, context: &mut dyn RelationPlannerContext) -> Option<f64> {
    let no_columns = DFSchema::empty();
    let value = cast(context.sql_to_expr(value, &no_columns).ok()?, DataType::Float64);
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().build());
    match simplifier.simplify(simplifier.coerce(value, &no_columns).ok()?).ok()? {
        Expr::Literal(ScalarValue::Float64(number), _) => number,
        _ => None,
    }
}

/// A number that is uniform in [0, 1), and depends only on the arguments.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Draw(Signature);

impl Draw {
    fn call(arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(Self(Signature::variadic_any(Volatility::Immutable))).call(arguments)
    }
}

impl ScalarUDFImpl for Draw {
    fn name(&self) -> &str {
        "draw"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut states = vec![0; call.number_rows];
        for argument in call.args {
            let mut hashes = vec![0; call.number_rows];
            let values = argument.into_array(call.number_rows)?;
            create_hashes([values], &RandomState::with_seed(0), &mut hashes)?;
            states.iter_mut().zip(hashes).for_each(|(state, hash)| *state = mix(*state ^ hash));
        }
        let draws = states.into_iter().map(|state| (state >> 11) as f64 / (1u64 << 53) as f64);
        Ok(ColumnarValue::Array(Arc::new(Float64Array::from_iter_values(draws))))
    }
}

/// A step of SplitMix64. A hash for tables need not be uniform enough by itself.
pub(crate) fn mix(state: u64) -> u64 {
    let state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ (state >> 31)
}
