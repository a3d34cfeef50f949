//! To skip rows by `CAST(n AS BOOLEAN) = false`, DataFusion casts the bounds of `n`, as if every cast
//! kept order. But -1 and 1 are both true. Nor does negation reverse order, for NaN stays greatest.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/pruning/src/pruning_predicate.rs>

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, NegativeExpr, TryCastExpr, case, lit};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};

use crate::compat::optimizer::drops_digits;

/// Whether a cast never turns a value that is below another into one that is above it. One that
/// drops digits does not count, because pruning would take it for no cast at all.
pub(crate) fn keeps_order(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Date64, Dictionary, Timestamp};
    match (from, to) {
        (Dictionary(_, from), to) => keeps_order(from, to),
        (from, Dictionary(_, to)) => keeps_order(from, to),
        (Date32 | Date64 | Timestamp(_, None), Date32 | Date64 | Timestamp(_, None))
        | (Timestamp(_, Some(_)), Timestamp(_, Some(_))) => true,
        _ => {
            from == to
                || (from.is_numeric() && to.is_numeric() && !drops_digits(from, to))
                || (from.is_string() && to.is_string())
        }
    }
}

/// As a scan fits its filter to each file, this hides from pruning whatever reorders values.
#[derive(Debug)]
pub(super) struct HideReorderings(pub Option<Arc<dyn PhysicalExprAdapterFactory>>);

impl PhysicalExprAdapterFactory for HideReorderings {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let factory = self.0.as_deref().unwrap_or(&DefaultPhysicalExprAdapterFactory);
        Ok(Arc::new(Adapter { inner: factory.create(table, file.clone())?, file }))
    }
}

#[derive(Debug)]
struct Adapter {
    inner: Arc<dyn PhysicalExprAdapter>,
    file: SchemaRef,
}

impl Adapter {
    fn reorders(&self, expr: &Arc<dyn PhysicalExpr>) -> Result<bool> {
        if expr.is::<CastExpr>() || expr.is::<TryCastExpr>() {
            let from = expr.children()[0].data_type(&self.file)?;
            let to = expr.data_type(&self.file)?;
            // Pruning would round a time to the column's unit. Nested values have no bounds.
            let changes_unit = from.is_temporal() && from != to;
            return Ok(changes_unit || !from.is_nested() && !keeps_order(&from, &to));
        }
        Ok(expr.is::<NegativeExpr>() && expr.data_type(&self.file)?.is_floating())
    }
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let hide = |part| match self.reorders(&part)? {
            // Pruning does not look into a CASE.
            true => case(None, vec![(lit(true), part)], None).map(Transformed::yes),
            false => Ok(Transformed::no(part)),
        };
        self.inner.rewrite(expr)?.transform_up(hide).data()
    }
}
