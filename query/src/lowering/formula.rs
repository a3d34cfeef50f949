//! Expressions that are evaluated on just the rows and columns that they need.

use std::sync::Arc;

use compute_bridge::Cancel;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;

use super::exec::Compiler;
use crate::compat::resources::wrapping_take::take;
use crate::engine::OrFail;
use crate::settings::Settings;

/// How many rows are gathered at a time on each thread, vectors and all.
pub(crate) const CHUNK_ROWS: usize = 8192;

/// The columns that one expression reads.
#[derive(Debug)]
pub(crate) struct Reads {
    /// Among the columns that it could have read.
    positions: Vec<usize>,
    pub schema: DFSchema,
}

impl Reads {
    pub fn new(expr: &Expr, visible: &DFSchema) -> Result<Self> {
        let positions =
            expr.column_refs().into_iter().map(|column| visible.index_of_column(column));
        let mut positions = positions.collect::<Result<Vec<_>>>()?;
        positions.sort_unstable();
        positions.dedup();
        // An outer join makes any column nullable.
        let field = |&position: &usize| {
            let (qualifier, field) = visible.qualified_field(position);
            (qualifier.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))
        };
        let schema =
            DFSchema::new_with_metadata(positions.iter().map(field).collect(), Default::default())?;
        Ok(Self { positions, schema })
    }

    /// `column` gives `rows` values of the visible column at a position.
    pub fn gather(
        &self,
        rows: usize,
        column: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let columns = self.positions.iter().copied().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.inner().clone(), columns, &options)?)
    }
}

#[derive(Debug)]
pub(crate) struct Formula {
    reads: Reads,
    pub expr: Arc<dyn PhysicalExpr>,
    cancel: Cancel,
}

impl Formula {
    pub fn new(expr: &Expr, visible: &DFSchema, compiler: &Compiler<'_>) -> Result<Self> {
        let reads = Reads::new(expr, visible)?;
        let cancel = Settings::kernels(compiler.session.config_options()).cancel;
        Ok(Self { expr: compiler.compile(expr, &reads.schema)?, reads, cancel })
    }

    pub fn all<'a>(
        exprs: impl IntoIterator<Item = &'a Expr>,
        visible: &DFSchema,
        compiler: &Compiler<'_>,
    ) -> Result<Vec<Self>> {
        exprs.into_iter().map(|expr| Self::new(expr, visible, compiler)).collect()
    }

    /// See [`Reads::gather`].
    pub fn evaluate(
        &self,
        rows: usize,
        column: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        self.cancel.check().or_fail()?;
        self.expr.evaluate(&self.reads.gather(rows, column)?)?.into_array(rows)
    }

    pub fn on(&self, chosen: &Chosen) -> Result<ArrayRef> {
        self.evaluate(chosen.len(), |position| match &chosen.rows {
            Some(rows) => take(chosen.batch.column(position), rows),
            None => Ok(chosen.batch.column(position).clone()),
        })
    }
}

/// Some rows of a batch, which stay where they are.
#[derive(Debug, Clone)]
pub(crate) struct Chosen {
    pub batch: RecordBatch,
    /// `None` for all.
    pub rows: Option<UInt32Array>,
}

impl Chosen {
    pub fn all(batch: RecordBatch) -> Self {
        Self { batch, rows: None }
    }

    pub fn len(&self) -> usize {
        self.rows.as_ref().map_or(self.batch.num_rows(), UInt32Array::len)
    }

    /// The row of the batch that is the `index`th of these.
    #[inline]
    pub fn row(&self, index: usize) -> usize {
        self.rows.as_ref().map_or(index, |rows| rows.value(index) as usize)
    }

    /// Those of these rows that `indices` names.
    pub fn only(&self, indices: impl Iterator<Item = usize>) -> Self {
        let rows = UInt32Array::from(Vec::from_iter(indices.map(|index| self.row(index) as u32)));
        Self { batch: self.batch.clone(), rows: Some(rows) }
    }
}
