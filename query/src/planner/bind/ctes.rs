//! WITH. A CTE is copied to where it is used, unless it must be computed once.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{Column, DFSchemaRef, Result, TableReference, plan_err};
use datafusion::logical_expr::expr_rewriter::coerce_plan_expr_for_schema;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    self, CteAsMaterialized, SetExpr, SetOperator, SetQuantifier,
};

use super::Binder;
use super::queries::combine;
use crate::compat::values::union;
use crate::exprs::build::Build;
use crate::exprs::{any_node, is_volatile};
use crate::planner::spool::Spool;
use crate::planner::subqueries::{outer_columns, with_final_types};

/// A DECIMAL that gains one digit in each round is the slowest to settle.
const MOST_WIDENINGS: usize = 80;

pub(super) struct Cte {
    name: String,
    plan: LogicalPlan,
    pub is_correlated: bool,
}

impl Binder<'_> {
    pub(super) fn cte(&self, name: &ast::ObjectName) -> Option<LogicalPlan> {
        let [ast::ObjectNamePart::Identifier(name)] = &name.0[..] else { return None };
        let name = self.name(name);
        self.ctes.iter().rev().find(|cte| cte.name == name).map(|cte| cte.plan.clone())
    }

    pub(super) fn with_ctes(
        &mut self,
        with: Option<ast::With>,
        bind: impl FnOnce(&mut Self) -> Result<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let Some(with) = with else { return bind(self) };
        let (outer, mut spools) = (self.ctes.len(), Vec::new());
        for ast::Cte { alias, query, materialized, .. } in with.cte_tables {
            let name = self.name(&alias.name);
            if self.ctes[outer..].iter().any(|cte| cte.name == name) {
                return plan_err!("WITH defines {name} twice");
            }
            let mut plan = match with.recursive {
                true => self.recursive(&name, &alias, *query)?,
                false => {
                    self.query(*query).and_then(|plan| self.with_column_names(plan, &alias))?
                }
            };
            let is_correlated = !self.scopes.is_empty() && !outer_columns(&plan).is_empty();
            if materialized == Some(CteAsMaterialized::Materialized) || is_volatile(&plan) {
                let spool = Spool::new(plan, self.options())?;
                plan = spool.read()?;
                spools.push(spool);
            }
            self.ctes.push(Cte { plan: plan.alias(&name)?, name, is_correlated });
        }
        let body = bind(self);
        self.ctes.truncate(outer);
        spools.into_iter().try_rfold(body?, |body, spool| spool.around(body))
    }

    fn recursive(
        &mut self,
        name: &str,
        alias: &ast::TableAlias,
        query: ast::Query,
    ) -> Result<LogicalPlan> {
        let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right } =
            *query.body.clone()
        else {
            return self.query(query).and_then(|plan| self.with_column_names(plan, alias));
        };
        let fixpoint = self.with_ctes(query.with, |binder| {
            let anchor = binder.body(*left)?;
            let anchor = binder.with_column_names(anchor, alias)?;
            binder.fixpoint(name, anchor, set_quantifier, &right)
        })?;
        self.finish(fixpoint, query.order_by, query.limit_clause, query.pipe_operators)
    }

    /// Widens the columns' types until they hold what the recursive `term` makes of them.
    fn fixpoint(
        &mut self,
        name: &str,
        anchor: LogicalPlan,
        quantifier: SetQuantifier,
        term: &SetExpr,
    ) -> Result<LogicalPlan> {
        let typed = with_final_types(anchor.clone(), self.options())?;
        let mut columns =
            union(vec![nothing(typed.schema()), nothing(typed.schema())])?.schema().clone();
        for _ in 0..MOST_WIDENINGS {
            let fields = columns
                .fields()
                .iter()
                .map(|it| Field::new(it.name(), it.data_type().clone(), true));
            let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            let source = self.context.context_provider().create_cte_work_table(name, schema)?;
            let plan = LogicalPlanBuilder::scan(TableReference::bare(name), source.clone(), None)?
                .build()?;
            self.ctes.push(Cte { name: name.into(), plan, is_correlated: false });
            let step = self.body(term.clone());
            self.ctes.pop();

            let step = step?;
            let reads_itself = any_node(
                &step,
                |node| matches!(node, LogicalPlan::TableScan(scan) if Arc::ptr_eq(&scan.source, &source)),
            );
            if !reads_itself {
                return combine(anchor, vec![(SetOperator::Union, quantifier, step)]);
            }
            if !matches!(
                quantifier,
                SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None
            ) {
                return plan_err!("a recursive CTE cannot use UNION BY NAME");
            }
            let step = with_final_types(step, self.options())?;
            let both = vec![(SetOperator::Union, SetQuantifier::All, nothing(step.schema()))];
            let wider = combine(nothing(&columns), both)?.schema().clone();
            if wider
                .fields()
                .iter()
                .zip(columns.fields())
                .all(|(a, b)| a.data_type() == b.data_type())
            {
                let names: Vec<Column> = columns.columns();
                let fit =
                    |plan: LogicalPlan| coerce_plan_expr_for_schema(plan.rename(&names)?, &columns);
                let is_distinct = quantifier != SetQuantifier::All;
                return LogicalPlanBuilder::from(fit(typed)?)
                    .to_recursive_query(name.into(), fit(step)?, is_distinct)?
                    .build();
            }
            columns = wider;
        }
        plan_err!(
            "the types of {name} grow with each round; CAST the columns of its recursive part"
        )
    }
}

fn nothing(schema: &DFSchemaRef) -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: schema.clone() })
}
