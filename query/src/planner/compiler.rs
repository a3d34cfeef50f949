use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use crate::compat::values::repair_expr;
use crate::exprs::{Attached, BoundExpr, Reads};
use crate::operators::ScalarAggregate;
use crate::runtime::Settings;

/// Turns the logical expressions of one of our nodes into physical ones.
pub(crate) struct Compiler<'a> {
    pub session: &'a dyn Session,
    pub subqueries: &'a PhysicalPlanningContext,
}

impl Compiler<'_> {
    pub fn compile(&self, expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        self.compile_as_is(&repair_expr(expr.clone(), schema)?.data, schema)
    }

    /// For an expression that has had its repairs.
    pub fn compile_as_is(&self, expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        create_physical_expr(expr, schema, self.session.execution_props(), self.subqueries)
    }

    /// Compiles `expr` over those of the `visible` columns that it reads.
    pub fn bind(&self, expr: &Expr, visible: &DFSchema) -> Result<BoundExpr> {
        let (reads, schema) = Reads::of(expr, visible)?;
        let slot = Settings::slot(self.session.config_options());
        Ok(BoundExpr::new(self.compile(expr, &schema)?, reads, slot))
    }

    pub fn aggregate(&self, call: &Expr, visible: &DFSchema) -> Result<ScalarAggregate> {
        let (reads, schema) = Reads::of(call, visible)?;
        let (call, props) =
            (repair_expr(call.clone(), &schema)?.data, self.session.execution_props());
        let builder =
            LoweredAggregateBuilder::new(&call, &schema, schema.as_arrow(), props, self.subqueries);
        let built = builder.build()?;
        Ok(ScalarAggregate {
            reads,
            arguments: built.aggregate.expressions().into_iter().map(Attached).collect(),
            aggregate: Attached(built.aggregate),
            filter: built.filter.map(Attached),
        })
    }

    pub fn bind_all<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        visible: &DFSchema,
    ) -> Result<Vec<BoundExpr>> {
        exprs.into_iter().map(|expr| self.bind(expr, visible)).collect()
    }
}
