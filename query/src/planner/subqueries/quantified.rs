//! EXISTS, IN, ANY and ALL. Each asks whether some row passes a test, or is the negation of that.

use datafusion::common::{Column, Result, ScalarValue, internal_err, plan_err};
use datafusion::functions_aggregate::expr_fn::{bool_or, max, min};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, binary_expr, lit};

use super::domain::Outer;
use super::flatten::Flat;
use super::{Unnester, rows};
use crate::exprs::build::{Build, as_exprs, column_of, named};
use crate::planner::spool::Spool;

struct Search {
    outer: Outer,
    flat: Flat,
    /// The outer row's side of the comparison. EXISTS has none.
    operand: Vec<Expr>,
    /// What a row must pass, beyond belonging to the outer row.
    test: Option<Expr>,
    /// Whether a row stands for a NULL.
    has_null: Option<Expr>,
    may_be_unknown: bool,
    is_negated: bool,
}

impl Unnester<'_> {
    /// The rows of `input` for which `test` is true, or false if `is_negated`.
    pub(super) fn rows_that_pass(
        &mut self,
        input: LogicalPlan,
        test: &Expr,
        is_negated: bool,
    ) -> Result<LogicalPlan> {
        let mut search = self.search(input, test)?;
        search.is_negated ^= is_negated;
        if search.is_negated && search.may_be_unknown {
            let (plan, is_passed) = self.mark(search)?;
            return plan.filter([is_passed]);
        }
        let Search { outer, flat, test, is_negated, .. } = search;
        let kind = if is_negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
        outer.finish(|rows| rows.join(kind, flat.rows, flat.matches.into_iter().chain(test)))
    }

    /// `input` with further columns, and the truth of `test` in terms of them.
    pub(super) fn truth(&mut self, input: LogicalPlan, test: &Expr) -> Result<(LogicalPlan, Expr)> {
        let search = self.search(input, test)?;
        self.mark(search)
    }

    fn search(&mut self, input: LogicalPlan, test: &Expr) -> Result<Search> {
        let (subquery, comparison, is_negated) = match test {
            Expr::Exists(it) => (&it.subquery, None, it.negated),
            Expr::InSubquery(it) => (&it.subquery, Some((&it.expr, Operator::Eq)), it.negated),
            Expr::SetComparison(it) => match (it.quantifier, it.op.negate()) {
                (SetQuantifier::Any, Some(_)) => (&it.subquery, Some((&it.expr, it.op)), false),
                (SetQuantifier::All, Some(opposite)) => {
                    (&it.subquery, Some((&it.expr, opposite)), true)
                }
                (_, None) => return plan_err!("ANY and ALL take a comparison, not {}", it.op),
            },
            other => return internal_err!("{other} is no test on a subquery"),
        };
        let (mut outer, mut subquery) = (Outer::new(input), &*subquery.subquery);
        let Some((operand, operator)) = comparison else {
            let flat = self.flatten(&mut outer, subquery, Vec::new())?;
            let (operand, test, has_null) = Default::default();
            return Ok(Search {
                outer,
                flat,
                operand,
                test,
                has_null,
                may_be_unknown: false,
                is_negated,
            });
        };
        let operand = rows::unpack(operand).map_or(vec![*operand.clone()], <[_]>::to_vec);
        let mut items = as_exprs(&subquery.columns());
        if let LogicalPlan::Projection(packed) = subquery
            && let Some(values) = rows::unpack(&packed.expr[0].clone().unalias())
        {
            (subquery, items) = (&packed.input, values.to_vec());
        }
        let mut flat = self.flatten(&mut outer, subquery, items)?;

        let named_operand =
            operand.iter().map(|value| named(value.clone(), &self.fresh("value"))).collect();
        let left = outer.plan().clone().project(named_operand)?.final_schema(self.options)?;
        let right = flat.rows.final_schema(self.options)?;
        let mut pairs = left.fields().iter().zip(right.fields());
        let may_be_unknown = pairs.any(|(a, b)| a.is_nullable() || b.is_nullable());
        let mut test = rows::compare(&operand, operator, &flat.items);
        let mut has_null = disjunction(flat.items.iter().cloned().map(Expr::is_null));

        // If any value passes `<` or `<>`, the least or the greatest does, as long as converting
        // them for the comparison keeps their order.
        let types = [left.field(0).data_type(), right.field(0).data_type()];
        let keeps_order = types.iter().all(|it| it.is_numeric())
            || types.iter().all(|it| it.is_string())
            || types[0] == types[1] && types[0].is_temporal();
        if let ([value], [item], true) =
            (&operand[..], &flat.items[..], keeps_order && operator != Operator::Eq)
        {
            let summary = [min(item.clone()), max(item.clone()), bool_or(item.clone().is_null())];
            let summary = summary.map(|call| named(call, &self.fresh("value")));
            let [least, greatest, any_null] = summary
                .each_ref()
                .map(|call| Expr::from(Column::new(Some(&*flat.name), column_of(call).name)));
            test = binary_expr(value.clone(), operator, least).or(binary_expr(
                value.clone(),
                operator,
                greatest,
            ));
            // With no keys, no rows still give a summary, which must not count as a row.
            let is_real = Expr::from(column_of(&summary[2])).is_not_null();
            has_null = Some(any_null);
            flat.rows = flat
                .rows
                .aggregate(flat.keys.clone(), summary.into())?
                .filter([is_real])?
                .alias(&flat.name)?;
        }
        Ok(Search { outer, flat, operand, test: Some(test), has_null, may_be_unknown, is_negated })
    }

    /// The answer is true if a row passes, and else NULL if the test is NULL for one.
    fn mark(&mut self, search: Search) -> Result<(LogicalPlan, Expr)> {
        let Search { outer, flat, operand, test, has_null, may_be_unknown, is_negated } = search;
        let Flat { rows, name, keys, matches, .. } = flat;
        let (mut looks, mut spool) = (vec![(rows.clone(), test.clone())], None);
        if let (true, Some(test), Some(has_null)) = (may_be_unknown, test, has_null) {
            let rows = spool.insert(Spool::new(rows, self.options)?).read()?;
            looks[0].0 = rows.clone();
            let flag = self.fresh("value");
            let flag_value = Expr::from(Column::new(Some(&*name), &flag.name));
            let lacks_value =
                disjunction(operand.iter().cloned().map(Expr::is_null)).unwrap_or(lit(false));
            // Neither way compares all pairs of rows, unless many hold a NULL.
            if operand.len() == 1 {
                let kinds = rows.project([keys, vec![named(has_null, &flag)]].concat())?.distinct();
                looks.push((kinds, Some(flag_value.or(lacks_value))));
            } else {
                looks.push((
                    rows.clone().filter([has_null])?.distinct(),
                    Some(test.clone().is_null()),
                ));
                let rows = rows.extend([named(lit(true), &flag)])?;
                looks.push((rows, Some(lacks_value.eq(flag_value).and(test.is_null()))));
            }
        }

        let marks: Vec<_> = looks.iter().map(|_| self.fresh("mark")).collect();
        let plan = outer.finish(|outer| {
            let plan =
                looks.into_iter().zip(&marks).try_fold(outer, |plan, ((rows, test), mark)| {
                    let columns = [plan.columns(), vec![mark.clone()]].concat();
                    marked(plan, rows.alias(&name)?, matches.iter().cloned().chain(test))?
                        .rename(&columns)
                })?;
            match spool {
                Some(spool) => spool.around(plan),
                None => Ok(plan),
            }
        })?;
        let marks = as_exprs(&marks);
        let truth = match disjunction(marks[1..].to_vec()) {
            Some(is_unknown) => {
                marks[0].clone().or(is_unknown.and(lit(ScalarValue::Boolean(None))))
            }
            None => marks[0].clone(),
        };
        Ok((plan, if is_negated { !truth } else { truth }))
    }
}

/// `plan`, with a last column that says whether a row of `rows` meets the conditions.
fn marked(
    mut plan: LogicalPlan,
    rows: LogicalPlan,
    on: impl Iterator<Item = Expr>,
) -> Result<LogicalPlan> {
    // DataFusion calls that column `mark`, and a schema cannot hold it beside a bare one of that name.
    let own = Column::from_name("mark");
    let mut columns = plan.columns();
    let Some(namesake) = columns.iter_mut().find(|column| **column == own) else {
        return plan.join(JoinType::LeftMark, rows, on);
    };
    namesake.relation = Some("__outer".into());
    let moved = [Expr::from(namesake.clone())];
    let on = on.map(|it| super::flatten::replace_columns(it, std::slice::from_ref(&own), &moved));
    plan = plan.rename(&columns)?;
    plan.join(JoinType::LeftMark, rows, on.collect::<Result<Vec<_>>>()?)
}
