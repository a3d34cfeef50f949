//! `propagate` on the tape: each hop gathers along the edges, and scatters to their targets.

use compute_bridge::{Constant, Reduce};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::Tracer;
use super::groups::extreme;
use super::rows::{Origin, Rows, batch_of, row_numbers};
use super::term::{Halt, Term, is_positive};
use crate::functions::table_functions::Function;
use crate::operators::Arguments;
use crate::operators::graphs::Hops;
use crate::planner::{TableFunction, as_node};
use crate::types::OrFail;
use crate::types::tensor::TensorType;

impl<'t> Tracer<'_, '_, 't> {
    /// `None` unless `plan` is such a call, whose x alone is trained.
    pub(super) fn propagate(
        &self,
        plan: &LogicalPlan,
        inputs: &[Rows<'t>],
    ) -> Result<Option<Rows<'t>>> {
        let call = as_node::<TableFunction>(plan).filter(|it| it.function == Function::Propagate);
        let (Some(call), [edges, nodes]) = (call, inputs) else { return Ok(None) };
        let [of_edges, of_nodes] = [edges, nodes]
            .map(|rows| Vec::from_iter(rows.schema.columns().into_iter().map(Expr::Column)));
        if nodes.len() == 0 || of_edges.iter().any(|it| self.over(edges).blame(it, "").is_some()) {
            return Ok(None);
        }
        let float = TensorType::widest(TensorType::of(plan.schema().field(1).data_type()));
        let mut x = match self.over(nodes).term_as(&of_nodes[1], float) {
            Ok(term) => term,
            Err(Halt::NoDerivative(_)) => return Ok(None),
            Err(Halt::Failed(cause)) => return Err(cause),
        };
        let value = |(name, expr): &(&str, Expr)| {
            Ok((
                name.to_string(),
                datafusion::common::ScalarValue::try_from_array(
                    &self.over(nodes).values(expr)?,
                    0,
                )?,
            ))
        };
        let arguments = Arguments {
            function: call.function,
            given: call.scalars.iter().map(value).collect::<Result<_>>()?,
        };
        let ids = self.over(nodes).values(&of_nodes[0])?;
        let ends = of_edges.iter().map(|it| self.over(edges).values(it)).collect::<Result<_>>()?;
        let (tables, id_type, memory) = (
            [batch_of(ends, edges.len())?, batch_of(vec![ids.clone()], nodes.len())?],
            call.id_type()?,
            &self.memory,
        );
        let Hops { count, reduce, sources, targets, weights } =
            self.loss.engine.in_parallel(|| Hops::new(&arguments, &id_type, &tables, memory))?;
        if sources.is_empty() {
            x = Term::new(x.values.masked(x.values.number(0.0)), x.shape);
        } else {
            let (weights, targets) = (
                self.tape.constant(&Constant::rounded(float, weights, None)),
                self.tape.index(targets, nodes.len()).or_fail()?,
            );
            for _ in 0..count {
                let valid = x.valid.map(|it| self.take(it, &sources)).transpose()?;
                let messages =
                    Term::new(weights * self.take(x.values, &sources)?, x.shape).only(valid);
                let degrees =
                    valid.unwrap_or(weights.number(1.0)).cast(float).scatter(Reduce::Sum, targets);
                let sums = messages.or_zeros().scatter(Reduce::Sum, targets);
                let values = match reduce {
                    Reduce::Sum => sums,
                    Reduce::Mean => (sums / degrees).masked(is_positive(degrees)),
                    _ => extreme(&messages, reduce, targets).masked(is_positive(degrees)),
                };
                x = Term::new(values, x.shape);
            }
        }
        let columns = vec![(ids, None), (row_numbers(nodes.len()), Some(Origin::Reference(x)))];
        Ok(Some(Rows { schema: plan.schema().clone(), columns, count: nodes.len() }))
    }
}
