use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{EmptyRelation, Expr, ExprSchemable, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;

use super::AllPairs;
use super::conditions::reads_distance;
use super::sides::largest_table;
use crate::compat::values::{canonical, sort_key};
use crate::exprs::build::Build;
use crate::exprs::{Attached, BoundExpr};
use crate::operators::search::{AllPairsSpec, First, Lookup, Numbering, PairEnding, Side, SortKey};
use crate::operators::{AttachedLineage, Lineage, OperatorExec};
use crate::planner::compiler::Compiler;
use crate::types::tensor::TensorType;

/// Fewer items are read again sooner than the cache would find them.
const FEWEST_KEPT: usize = 10_000;

/// Compiles expressions over some columns.
struct Over<'a>(&'a Compiler<'a>, &'a DFSchema);

impl Over<'_> {
    fn values(&self, exprs: &[Expr]) -> Result<Vec<BoundExpr>> {
        self.0.bind_all(exprs, self.1)
    }

    /// Keys are compared by their bytes.
    fn key(&self, key: &Expr) -> Result<BoundExpr> {
        self.0.bind(&canonical(key.clone(), self.1)?.data, self.1)
    }

    fn keys(&self, keys: &[Expr]) -> Result<Vec<BoundExpr>> {
        keys.iter().map(|key| self.key(key)).collect()
    }

    fn order(&self, keys: &[SortKey<Expr>]) -> Result<Vec<SortKey<BoundExpr>>> {
        let bind = |&SortKey { ref expr, descending, nulls_first }: &SortKey<Expr>| {
            Ok(SortKey { expr: self.key(expr)?, descending, nulls_first })
        };
        keys.iter().map(bind).collect()
    }

    fn side(&self, side: &Side<Expr>) -> Result<Side<BoundExpr>> {
        Ok(Side {
            filters: self.values(&side.filters)?,
            vector: self.0.bind(&side.vector, self.1)?,
            keys: self.keys(&side.keys)?,
            terms: self.values(&side.terms)?,
            partition: self.keys(&side.partition)?,
            ties: self.order(&side.ties)?,
            required: self.values(&side.required)?,
            outputs: self.values(&side.outputs)?,
        })
    }
}

impl AllPairs {
    pub(in crate::planner) fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (pairs, own) = (Over(compiler, &self.pair_columns), Over(compiler, &self.schema));
        let lookup = |(lookup, input): (&Lookup<Expr>, &LogicalPlan)| {
            Ok(Lookup {
                keys: pairs.keys(&lookup.keys)?,
                own_keys: Over(compiler, input.schema()).keys(&lookup.own_keys)?,
                null_equals_null: lookup.null_equals_null,
                filter: pairs.values(lookup.filter.as_slice())?.pop(),
                first_column: lookup.first_column,
            })
        };
        let mut sorted_by = Vec::new();
        let ending = match &self.ending {
            PairEnding::All => PairEnding::All,
            &PairEnding::Matches { of_items, kind } => PairEnding::Matches { of_items, kind },
            PairEnding::First(first) => {
                let First { k, order, keeps_ties, shows_distance, is_approximate, leaders, .. } =
                    **first;
                let exact = |(score, exact): &(_, Expr)| {
                    Result::<_>::Ok((Clone::clone(score), compiler.bind(exact, pairs.1)?))
                };
                let numbering = |it: &Numbering<Expr>| {
                    // In the very form that a sort above has them, so that DataFusion drops that sort.
                    let is_sorted = self.sides[1].partition.is_empty();
                    for key in it.partition.iter().chain(&it.ranking).filter(|_| is_sorted) {
                        let key = sort_key(key.expr.clone(), &self.schema)?;
                        sorted_by.push(Attached(compiler.compile_as_is(&key, &self.schema)?));
                    }
                    let (partition, ranking) = (own.order(&it.partition)?, own.order(&it.ranking)?);
                    Result::<_>::Ok(Numbering { partition, ranking, counting: it.counting })
                };
                let score = first.score.as_ref().map(exact).transpose()?;
                let numbering = first.numbering.as_ref().map(numbering).transpose()?;
                PairEnding::First(Box::new(First {
                    k,
                    order,
                    score,
                    keeps_ties,
                    shows_distance,
                    is_approximate,
                    leaders,
                    numbering,
                }))
            }
        };
        let vector_type = self.sides[0].vector.get_type(&self.visible[0])?;
        let emitted = Vec::from_iter(0..self.emitted.len());
        let spec = AllPairsSpec {
            items: Over(compiler, &self.visible[0]).side(&self.sides[0])?,
            queries: Over(compiler, &self.visible[1]).side(&self.sides[1])?,
            function: self.function.clone(),
            dtype: TensorType::widest(TensorType::of(&vector_type)),
            key_test: self.key_test,
            lookups: self
                .lookups
                .iter()
                .zip(&self.inputs[2..])
                .map(lookup)
                .collect::<Result<_>>()?,
            conditions: pairs.values(&self.conditions)?,
            plain_conditions: self.conditions.iter().take_while(|it| !reads_distance(it)).count(),
            cutoff: self.cutoff.clone(),
            ending,
            emitted: self.emitted.clone(),
            emitted_schema: Attached(Arc::new(self.schema.inner().project(&emitted)?)),
            positions: self.positions,
            lineage: self.lineage(),
            sorted_by,
        };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }

    /// Of the items, if they are many and keeping them holds no vector of its own.
    fn lineage(&self) -> AttachedLineage {
        let (input, Side { filters, vector, keys, terms, partition, .. }) =
            (&self.inputs[0], &self.sides[0]);
        let is_scan = matches!(input, LogicalPlan::TableScan(_));
        let is_light = match self.positions {
            Some(_) => input.schema().fields().iter().all(|it| !it.data_type().is_nested()),
            None => is_scan,
        };
        if !is_light || largest_table(input) < FEWEST_KEPT {
            return None;
        }
        // The test decides how the keys are numbered.
        let key_role = &*format!("{:?} key", self.key_test);
        // This plan is never run. It only names all that the items are made from.
        let roles = [
            ("filter", &filters[..]),
            ("vector", std::slice::from_ref(vector)),
            (key_role, keys),
            ("term", terms),
            ("group", partition),
        ];
        let named = roles.into_iter().flat_map(|(role, exprs)| {
            exprs
                .iter()
                .enumerate()
                .map(move |(at, expr)| expr.clone().alias(format!("{role} {at}")))
        });
        let columns = LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: false,
            schema: self.visible[0].clone(),
        });
        let made = columns.project(named.collect()).ok()?;
        let stored = self.inputs.last().filter(|_| self.positions.is_some());
        Lineage::of(&Vec::from_iter([input, &made].into_iter().chain(stored)), |_| false)
    }
}
