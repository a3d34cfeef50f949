//! The program that `grad` runs. It is kept, and serves new values of the trained column too.

use std::collections::BTreeSet;
use std::sync::Arc;

use compute_bridge::{
    Constant, Descent, Element, Method, Optimizer, Parameter, Recorded, with_float,
};
use core_db::Table;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;

use super::Loss;
use super::tables::live_values;
use crate::exprs::any_node;
use crate::operators::{CacheKey, Kept, Lineage};
use crate::planner::with_parameter_calls;
use crate::runtime::Execution;
use crate::sources::StoredTable;
use crate::types::OrFail;
use crate::types::tensor::Shape;

struct Derivative {
    program: Recorded,
    layout: Layout,
}

/// All that a trace takes from the trained table. An UPDATE of the trained column gives it new chunks, but leaves this.
#[derive(PartialEq)]
struct Layout {
    values: (compute_bridge::Shape, Shape),
    nulls: Option<NullBuffer>,
    /// The derivative of finite values needs fewer masks.
    is_finite: bool,
    /// The other columns that the loss reads.
    others: Vec<ArrayRef>,
}

impl Loss {
    /// The derivative by its only trained column, which is one of `table`.
    pub(super) fn derivative(&self, table: &Table, execution: &Execution) -> Result<Arc<Constant>> {
        let (engine, trained) = (&self.engine, &self.columns[0]);
        let parameters = vec![Parameter { start: trained.start.values.clone(), weight_decay: 0.0 }];
        let no_steps = (Optimizer { method: Method::Adam, learning_rate: 0.0 }, 0);
        let mut descent = engine.bridge.descent(
            parameters,
            no_steps,
            self.kernels.placement,
            self.kernels.cancel(),
        );

        let lineage = Lineage::of_loss(&with_parameter_calls(self.plan.clone())?, &trained.table);
        let (key, memory) = (
            CacheKey::new(&lineage, trained.label.clone(), execution),
            engine.memory.open_account(),
        );
        let layout = key.as_ref().and_then(|_| self.layout(table, &memory));
        if let Some(kept) =
            Kept::<Derivative>::find(engine, &key).filter(|it| Some(&it.layout) == layout.as_ref())
        {
            let [loss, derivative] = self.run_recorded(&mut descent, &kept.program)?;
            // These values may have made the loss NULL, which only a trace can tell from a NaN.
            if with_float!(loss.shape().float(), T => !bytemuck::cast_slice::<_, T>(loss.bytes())[0].widened().is_nan())
            {
                return Ok(derivative);
            }
        }

        let tape = descent.tape();
        let traced = self.trace(&tape, &mut descent, None)?;
        let Some(loss) = traced.value else {
            return exec_err!("the loss is NULL, as it is when no rows meet");
        };
        let program = descent.gradients(&tape, loss).or_fail()?;
        let [_, derivative] = self.run_recorded(&mut descent, &program)?;
        if let Some(layout) =
            layout.filter(|_| traced.is_lasting && memory.try_grow(program.bytes()).is_ok())
        {
            Kept::keep(engine, key, Derivative { program, layout }, memory);
        }
        Ok(derivative)
    }

    /// The loss and its derivative.
    fn run_recorded(
        &self,
        descent: &mut Descent<'_>,
        program: &Recorded,
    ) -> Result<[Arc<Constant>; 2]> {
        let (outputs, decisions) = descent.run_recorded(program).or_fail()?;
        self.kernels.note(decisions);
        Ok([0, 1].map(|at| outputs[at].clone()))
    }

    /// `None` if the loss reads the positions of `table`, or `memory` has no room.
    fn layout(&self, table: &Table, memory: &MemoryReservation) -> Option<Layout> {
        let (trained, mut read) = (&self.columns[0], BTreeSet::new());
        any_node(&self.plan, |node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Some(own) =
                    StoredTable::scanned_by(scan).filter(|it| it.name == trained.table)
            {
                read.extend(own.columns(scan.projection.as_ref()));
            }
            false
        });
        read.remove(&trained.column);
        let values = |column: usize| {
            (column < table.schema().fields().len())
                .then(|| live_values(table, column, memory).ok())?
        };
        Some(Layout {
            values: (trained.start.values.shape(), trained.start.shape),
            nulls: trained.start.nulls.clone(),
            is_finite: self.engine.in_parallel(|| Ok(trained.start.values.is_finite())).ok()?,
            others: read.into_iter().map(values).collect::<Option<_>>()?,
        })
    }
}
