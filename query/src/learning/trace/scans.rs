//! Where a trace begins: the trained tables, and the parts of a plan that no step changes.

use std::sync::Arc;

use core_db::Name;
use datafusion::arrow::array::{ArrayRef, UInt32Array, UInt64Array};
use datafusion::common::{Column, Result, internal_err};
use datafusion::logical_expr::{LogicalPlan, TableScan};

use super::rows::{Origin, Rows, batch_of, row_numbers};
use super::term::Term;
use super::{ConstantRows, Loss, Tracer, scans};
use crate::exprs::{any_node, is_volatile};
use crate::learning::operand::{Operand, float_type};
use crate::learning::tables::{in_place, live_positions, live_values};
use crate::operators::ROW;
use crate::planner::spool::spool_of;
use crate::planner::{StoredColumn, by_position};
use crate::sources::StoredTable;
use crate::types::take;
use crate::types::tensor::Shape;

/// The key under which a table's live positions are kept beside its columns.
const POSITIONS: usize = usize::MAX;

impl Loss {
    /// A stored column of vectors or matrices, by position.
    fn operand(&self, table: &Name, column: usize) -> Result<Option<Operand>> {
        let key = (table.clone(), column);
        if !self.operands.borrow().contains_key(&key) {
            let stored = self.table(table)?;
            let is_list = stored.schema().field(column).data_type().is_list();
            let operand = if is_list { in_place(&stored, column, &self.memory)? } else { None };
            self.operands.borrow_mut().insert(key.clone(), operand);
        }
        Ok(self.operands.borrow()[&key].clone())
    }

    fn live_values(&self, table: &Name, column: usize) -> Result<ArrayRef> {
        let key = (table.clone(), column);
        if !self.values.borrow().contains_key(&key) {
            let stored = self.table(table)?;
            let values = match column {
                POSITIONS => Arc::new(UInt64Array::from(live_positions(&stored))),
                _ => live_values(&stored, column, &self.memory)?,
            };
            self.values.borrow_mut().insert(key.clone(), values);
        }
        Ok(self.values.borrow()[&key].clone())
    }
}

impl<'t> Tracer<'_, '_, 't> {
    /// Whether `plan` reads neither a parameter, nor the batch, nor a spool that may hold references.
    pub(super) fn is_constant(&self, plan: &LogicalPlan) -> bool {
        let is_spool = |node: &LogicalPlan| matches!(node, LogicalPlan::TableScan(scan) if spool_of(scan).is_some_and(|it| self.spools.borrow().contains_key(it)));
        !(self.loss.columns.iter().any(|it| scans(plan, &it.table, Some(it.column)))
            || self.batch.as_ref().is_some_and(|(table, _)| scans(plan, table, None))
            || any_node(plan, is_spool))
    }

    /// The rows of a constant `plan`. Its vectors become references, so that no join copies them.
    pub(super) fn constant(&self, plan: &LogicalPlan) -> Result<Rows<'t>> {
        let known = self.loss.constants.borrow().get(plan).cloned();
        let (batch, operands) = match known {
            Some(known) => known,
            None if is_volatile(plan) => self.with_references(plan, false)?,
            None => {
                let rows = self.with_references(plan, true)?;
                self.loss.constants.borrow_mut().insert(plan.clone(), rows.clone());
                rows
            }
        };
        let origin = |operand: Option<Operand>| Some(Origin::Reference(self.shared(&operand?)));
        let columns =
            batch.columns().iter().cloned().zip(operands.into_iter().map(origin)).collect();
        Ok(Rows { schema: plan.schema().clone(), columns, count: batch.num_rows() })
    }

    pub(super) fn shared(&self, operand: &Operand) -> Term<'t> {
        Term::of(self.tape, self.tape.constant(&operand.values), operand)
    }

    fn with_references(&self, plan: &LogicalPlan, is_kept: bool) -> Result<ConstantRows> {
        let (names, memory) =
            (plan.schema().columns(), if is_kept { &self.loss.memory } else { &self.memory });
        let tensor = |at: usize| {
            float_type(plan.schema().field(at).data_type()).filter(|it| it.shape != Shape::Scalar)
        };
        let tensors =
            (0..names.len()).filter(|&at| tensor(at).is_some()).map(|at| names[at].clone());
        let mut stored = Vec::<(Column, Operand)>::new();
        for (name, StoredColumn { table, column }) in by_position(plan, &Vec::from_iter(tensors))?.1
        {
            stored.extend(self.loss.operand(&table, column)?.map(|operand| (name, operand)));
        }
        let wanted = Vec::from_iter(stored.iter().map(|(name, _)| name.clone()));
        let batch = self.loss.run(&by_position(plan, &wanted)?.0, memory)?;
        let (mut columns, mut operands) = (batch.columns().to_vec(), Vec::new());
        for (at, values) in columns.iter_mut().enumerate() {
            let mut operand =
                stored.iter().find(|(name, _)| *name == names[at]).map(|it| it.1.clone());
            if let (None, Some(tensor)) = (&operand, tensor(at)) {
                operand = Operand::new(&[(values.clone(), None)], tensor.dtype, memory)?;
                operand.iter().for_each(|_| *values = row_numbers(batch.num_rows()));
            }
            operands.push(operand);
        }
        Ok((batch_of(columns, batch.num_rows())?, operands))
    }

    /// Its filters only skip zones by the stored values, and stand above it too.
    pub(super) fn scan(&self, scan: &TableScan) -> Result<Rows<'t>> {
        let schema = scan.projected_schema.clone();
        if let Some(spool) = spool_of(scan).and_then(|name| self.spools.borrow().get(name).cloned())
        {
            let column = |name: &String| match spool.column(&Column::from_name(name)) {
                None if name == ROW => Ok((row_numbers(spool.len()), None)),
                None => internal_err!("a spool has no column {name}"),
                Some(column) => Ok(column.clone()),
            };
            let columns =
                schema.fields().iter().map(|it| column(it.name())).collect::<Result<_>>()?;
            return Ok(Rows { schema, columns, count: spool.len() });
        }
        let Some(table) = StoredTable::scanned_by(scan) else {
            return internal_err!("{} is not stored", scan.table_name);
        };
        let (name, stored) = (&table.name, self.loss.table(&table.name)?);
        let live = stored.rows();
        let batch = self
            .batch
            .as_ref()
            .filter(|(table, _)| *table == name)
            .map(|(_, rows)| UInt32Array::from(rows.clone()));
        let mut columns = Vec::new();
        for column in table.columns(scan.projection.as_ref()) {
            let trained =
                self.loss.columns.iter().position(|it| it.table == *name && it.column == column);
            let (values, term) = if let Some(number) = trained {
                let term = Term::of(
                    self.tape,
                    self.tape.parameter(number),
                    &self.loss.columns[number].start,
                );
                (row_numbers(live), Some(term))
            } else if column == stored.schema().fields().len() {
                (self.loss.live_values(name, POSITIONS)?, None)
            } else if let Some(operand) = self.loss.operand(name, column)? {
                (self.loss.live_values(name, POSITIONS)?, Some(self.shared(&operand)))
            } else {
                (self.loss.live_values(name, column)?, None)
            };
            columns.push((
                batch.as_ref().map_or(Ok(values.clone()), |rows| take(&values, rows))?,
                term.map(Origin::Reference),
            ));
        }
        Ok(Rows { schema, columns, count: batch.map_or(live, |rows| rows.len()) })
    }
}
