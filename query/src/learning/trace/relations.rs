//! The walk over a plan, and the nodes that only move rows.

use std::collections::HashMap;

use compute_bridge::Reduce;
use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::compute::concat;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use super::Tracer;
use super::rows::{Origin, Origins, Relation, Rows, origin_in, row_numbers, table_of};
use super::term::{Blame, Halt, Term};
use crate::exprs::build::Build;
use crate::learning::operand::float_type;
use crate::planner::spool::With;
use crate::planner::{has_subqueries, with_inputs};
use crate::types::{OrFail, convert};

/// A step of the walk takes a few KiB of stack, and DataFusion's planner more.
const STACK_BYTES: [usize; 2] = [1 << 20, 8 << 20];

impl<'t> Tracer<'_, '_, 't> {
    pub(super) fn rows(&self, plan: &LogicalPlan) -> Result<Rows<'t>> {
        self.computed(self.relation(plan)?, plan)
    }

    /// The rows of `relation`, which stands for `plan`.
    fn computed(&self, relation: Relation<'t>, plan: &LogicalPlan) -> Result<Rows<'t>> {
        let schema = plan.schema().clone();
        let mut rows = match relation {
            Relation::Computed(rows) => rows,
            Relation::Planned(plan, mut origins) => {
                let batch = self.loss.run(&plan, &self.memory)?;
                let origins = plan.schema().columns().into_iter().map(|name| origins.remove(&name));
                Rows {
                    schema,
                    columns: batch.columns().iter().cloned().zip(origins).collect(),
                    count: batch.num_rows(),
                }
            }
        };
        // No value on a tape may be empty.
        if rows.len() == 0 {
            rows.columns = rows
                .schema
                .fields()
                .iter()
                .map(|it| (new_empty_array(it.data_type()), None))
                .collect();
        }
        Ok(rows)
    }

    fn relation(&self, plan: &LogicalPlan) -> Result<Relation<'t>> {
        use LogicalPlan::*;
        self.loss.kernels.check_cancelled()?;
        stacker::maybe_grow(STACK_BYTES[0], STACK_BYTES[1], || match plan {
            _ if self.is_constant(plan) => self.constant(plan).map(Relation::Computed),
            TableScan(scan) => self.scan(scan).map(Relation::Computed),
            SubqueryAlias(alias) => self.project(
                plan,
                &alias.input,
                &Vec::from_iter(alias.input.columns().into_iter().map(Expr::Column)),
            ),
            Projection(it) => self.project(plan, &it.input, &it.expr),
            Filter(_) | Join(_) | Sort(_) | Limit(_) => self.moved(plan),
            Aggregate(it) if !matches!(it.group_expr[..], [Expr::GroupingSet(_)]) => {
                self.aggregate(it).map(Relation::Computed)
            }
            Window(it) => self.window(it).map(Relation::Computed),
            Union(_) => self.union(plan).map(Relation::Computed),
            RecursiveQuery(it) => plan_err!(
                "the recursive CTE {} reads a trained column or the batch_table, and has no derivative",
                it.name
            ),
            _ if let Some(With { name, definition, body }) = With::of(plan) => {
                let rows = self.rows(definition)?;
                self.spools.borrow_mut().insert(name.clone(), rows);
                self.relation(body)
            }
            _ => {
                let inputs = plan
                    .inputs()
                    .into_iter()
                    .map(|input| self.rows(input))
                    .collect::<Result<Vec<_>>>()?;
                self.propagate(plan, &inputs)?
                    .map_or_else(|| self.opaque(plan, &inputs), |rows| Ok(Relation::Computed(rows)))
            }
        })
    }

    /// `plan`, whose columns are `exprs` over `input`.
    fn project(
        &self,
        plan: &LogicalPlan,
        input: &LogicalPlan,
        exprs: &[Expr],
    ) -> Result<Relation<'t>> {
        let exprs = Vec::from_iter(exprs.iter().map(|it| it.clone().unalias_nested().data));
        match self.relation(input)? {
            Relation::Planned(below, origins)
                if exprs.iter().all(|it| it.try_as_col().is_some()) =>
            {
                let origin = |(name, expr): (Column, &Expr)| {
                    Some((name, origin_in(&below, &origins, expr.try_as_col()?)?.clone()))
                };
                let origins = plan.columns().into_iter().zip(&exprs).filter_map(origin).collect();
                Ok(Relation::Planned(with_inputs(plan, vec![below])?, origins))
            }
            relation => {
                let rows = self.computed(relation, input)?;
                let columns = exprs
                    .iter()
                    .map(|expr| self.over(&rows).output(expr))
                    .collect::<Result<_>>()?;
                Ok(Relation::Computed(Rows {
                    schema: plan.schema().clone(),
                    columns,
                    count: rows.len(),
                }))
            }
        }
    }

    /// A node that hands on the columns of its inputs. It gets the values of the references that it reads.
    fn moved(&self, plan: &LogicalPlan) -> Result<Relation<'t>> {
        let exprs = plan.expressions();
        let (mut inputs, mut origins, mut renamed) = (Vec::new(), Origins::new(), HashMap::new());
        for input in plan.inputs() {
            let relation = self.relation(input)?;
            let read = Vec::from_iter(
                exprs.iter().flat_map(Expr::column_refs).filter(|it| relation.refers(it)),
            );
            if read.is_empty() {
                let (input, own) = relation.into_plan()?;
                inputs.push(input);
                origins.extend(own);
                continue;
            }
            let rows = self.computed(relation, input)?;
            let (mut names, mut values) =
                (input.columns(), Vec::from_iter(rows.columns.iter().map(|it| it.0.clone())));
            origins.extend(
                names
                    .iter()
                    .zip(&rows.columns)
                    .filter_map(|(name, it)| Some((name.clone(), it.1.clone()?))),
            );
            for column in read {
                if !renamed.contains_key(column) {
                    names.push(Column::from_name(format!("__value_{}", renamed.len())));
                    values.push(self.over(&rows).values(&column.clone().into())?);
                    renamed.insert(column, names[names.len() - 1].clone());
                }
            }
            inputs.push(table_of(values, rows.len(), &names)?);
        }
        let rename = |part: Expr| match part.try_as_col().and_then(|it| renamed.get(it)) {
            Some(name) => Ok(Transformed::yes(name.clone().into())),
            None => Ok(Transformed::no(part)),
        };
        let node = plan
            .clone()
            .map_expressions(|expr| self.with_subquery_values(expr)?.transform_up(rename))
            .data()?;
        Ok(Relation::Planned(with_inputs(&node, inputs)?.keep(&plan.columns())?, origins))
    }

    /// The one row of a scalar subquery, unless it has none.
    pub(super) fn sole_row(&self, subquery: &LogicalPlan) -> Result<Option<(Rows<'t>, Expr)>> {
        let rows = self.rows(subquery)?;
        if rows.len() > 1 {
            return exec_err!("a subquery that stands for one value gave more than one row");
        }
        Ok((rows.len() == 1).then(|| (rows, subquery.columns().swap_remove(0).into())))
    }

    pub(super) fn with_subquery_values(&self, expr: Expr) -> Result<Expr> {
        let replace = |part: Expr| {
            let Expr::ScalarSubquery(it) = &part else { return Ok(Transformed::no(part)) };
            Ok(Transformed::yes(lit(match self.sole_row(&it.subquery)? {
                Some((rows, column)) => {
                    ScalarValue::try_from_array(&self.over(&rows).values(&column)?, 0)?
                }
                None => ScalarValue::try_from(it.subquery.schema().field(0).data_type())?,
            })))
        };
        expr.transform_up(replace).data()
    }

    /// UNION ALL. Each input's rows are scattered to their places.
    fn union(&self, plan: &LogicalPlan) -> Result<Rows<'t>> {
        let mut parts =
            plan.inputs().into_iter().map(|input| self.rows(input)).collect::<Result<Vec<_>>>()?;
        let (count, mut columns) = (parts.iter().map(Rows::len).sum(), Vec::new());
        parts.retain(|part| part.len() > 0);
        for (at, field) in plan.schema().fields().iter().enumerate() {
            let own = |part: &Rows<'t>| Expr::Column(part.schema.qualified_field(at).into());
            let mut blame =
                parts.iter().find_map(|part| self.over(part).blame(&own(part), "UNION"));
            if blame.is_some() && float_type(field.data_type()).is_some() {
                match parts
                    .iter()
                    .map(|part| Ok((self.over(part).term(&own(part))?, part.len())))
                    .collect::<Result<Vec<_>, _>>()
                {
                    Ok(terms) => {
                        columns.push((
                            row_numbers(count),
                            Some(Origin::Reference(self.end_to_end(&terms, count)?)),
                        ));
                        continue;
                    }
                    Err(Halt::NoDerivative(cause)) => blame = Some(cause),
                    Err(Halt::Failed(cause)) => return Err(cause),
                }
            }
            let values = parts
                .iter()
                .map(|part| convert(&self.over(part).values(&own(part))?, field.data_type()));
            let values = values
                .chain([Ok(new_empty_array(field.data_type()))])
                .collect::<Result<Vec<_>>>()?;
            columns.push((
                concat(&Vec::from_iter(values.iter().map(AsRef::as_ref)))?,
                blame.map(Origin::Opaque),
            ));
        }
        Ok(Rows { schema: plan.schema().clone(), columns, count })
    }

    /// The rows of one or more `terms`, which have `count` in all.
    fn end_to_end(&self, terms: &[(Term<'t>, usize)], count: usize) -> Result<Term<'t>> {
        let shape = super::calls::common_shape("UNION", terms.iter().map(|(term, _)| term))?;
        let (mut start, mut parts) = (0, Vec::new());
        for (term, rows) in terms {
            let places = self
                .tape
                .index((start as u32..(start + rows) as u32).collect(), count)
                .or_fail()?;
            let valid = term.valid.unwrap_or(term.values.number(1.0));
            parts.push([term.values, valid].map(|it| it.scatter(Reduce::Sum, places)));
            start += rows;
        }
        let [values, valid] =
            parts[1..].iter().fold(parts[0], |sum, part| [sum[0] + part[0], sum[1] + part[1]]);
        Ok(Term::new(values, shape)
            .only(terms.iter().any(|(term, _)| term.valid.is_some()).then_some(valid)))
    }

    /// A node without a rule runs on values. No derivative passes through it.
    fn opaque(&self, plan: &LogicalPlan, inputs: &[Rows<'t>]) -> Result<Relation<'t>> {
        let cause = match plan {
            LogicalPlan::Aggregate(_) => "grouping sets".into(),
            LogicalPlan::Extension(_) => {
                plan.display().to_string().rsplit(": ").next().unwrap_or_default().into()
            }
            _ => plan.display().to_string().split(':').next().unwrap_or_default().to_lowercase(),
        };
        let (mut tables, mut blame) = (Vec::new(), None::<Blame>);
        for rows in inputs {
            let (names, over) = (rows.schema.columns(), self.over(rows));
            blame = blame
                .or_else(|| names.iter().find_map(|name| over.blame(&name.clone().into(), &cause)));
            let values = names
                .iter()
                .map(|name| over.values(&name.clone().into()))
                .collect::<Result<_>>()?;
            tables.push(table_of(values, rows.len(), &names)?);
        }
        if has_subqueries(plan) {
            return plan_err!("a subquery in {cause} cannot be part of a loss; join it in first");
        }
        let floats = plan
            .schema()
            .iter()
            .filter(|(_, field)| field.data_type().is_nested() || field.data_type().is_floating());
        let origins = floats
            .filter_map(|column| Some((column.into(), Origin::Opaque(blame.clone()?))))
            .collect();
        Ok(Relation::Planned(with_inputs(plan, tables)?, origins))
    }
}
