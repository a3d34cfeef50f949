//! What a plan was made for. A kept plan runs again only where all of it still holds.

use std::sync::Arc;

use core_db::{Constraint, Entry, Name, Snapshot, Table, View};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::PhysicalExpr;

use super::execution::Execution;

/// A table may grow or shrink by this factor before its joins and batches are planned anew.
const MOST_DRIFT: usize = 2;

pub(crate) enum Assumption {
    /// A table has these columns and constraints, and about this many rows and bytes.
    Table {
        name: Name,
        schema: SchemaRef,
        constraints: Arc<[Constraint]>,
        is_temporary: bool,
        size: [usize; 2],
    },
    /// A table has exactly these rows, which the optimiser was told.
    RowCount {
        name: Name,
        rows: usize,
    },
    View {
        name: Name,
        view: Arc<View>,
    },
    /// This expression gives the next derived parameter.
    Derived(Arc<dyn PhysicalExpr>),
    Value {
        number: usize,
        value: ScalarValue,
    },
    /// A scan that skips zones leaves about this many rows. `count` finds how many it would now.
    RowsLeft {
        rows: usize,
        count: Box<dyn Fn() -> Result<usize> + Send + Sync>,
    },
}

fn size_of_table(table: &Table) -> [usize; 2] {
    [table.rows(), table.bytes()]
}

fn is_near(planned: usize, now: usize) -> bool {
    planned.max(now) <= planned.min(now).max(1).saturating_mul(MOST_DRIFT)
}

impl Assumption {
    /// That `name` stays what it is in `snapshot`.
    pub fn about(name: Name, snapshot: &Snapshot) -> Option<Self> {
        match snapshot.get(&name)? {
            Entry::Table(table) => Some(Self::Table {
                schema: table.schema().clone(),
                constraints: table.constraints.clone(),
                is_temporary: table.is_temporary,
                size: size_of_table(table),
                name,
            }),
            Entry::View(view) => Some(Self::View { view: view.clone(), name }),
            Entry::Namespace => None,
        }
    }

    /// Whether it is true of the tables of `snapshot`. An assumption that involves parameters always is.
    pub fn holds_for_tables(&self, snapshot: &Snapshot) -> bool {
        match self {
            Self::Table { name, schema, constraints, is_temporary, size } => {
                snapshot.table(name).is_some_and(|table| {
                    let mut sizes = size.iter().zip(size_of_table(table));
                    table.schema() == schema
                        && (&table.constraints, &table.is_temporary) == (constraints, is_temporary)
                        && sizes.all(|(&planned, now)| is_near(planned, now))
                })
            }
            Self::RowCount { name, rows } => {
                snapshot.table(name).is_some_and(|it| it.rows() == *rows)
            }
            Self::View { name, view } => {
                matches!(snapshot.get(name), Some(Entry::View(now)) if Arc::ptr_eq(now, view))
            }
            Self::Derived(_) | Self::Value { .. } | Self::RowsLeft { .. } => true,
        }
    }

    /// Adds a derived parameter to `execution`, or else says whether its parameters are as assumed.
    pub fn bind_parameters(&self, execution: &Execution) -> bool {
        match self {
            Self::Derived(expr) => {
                execution.derive(expr);
                true
            }
            Self::Value { number, value } => execution.peek(*number).is_ok_and(|now| now == *value),
            Self::RowsLeft { rows, count } => count().is_ok_and(|now| is_near(*rows, now)),
            Self::Table { .. } | Self::RowCount { .. } | Self::View { .. } => true,
        }
    }
}

/// Collects the assumptions that planning makes, for as long as it lives.
pub(crate) struct Recording<'a>(&'a Execution);

impl<'a> Recording<'a> {
    pub fn start(execution: &'a Execution) -> Self {
        *execution.assumptions.lock() = Some(Vec::new());
        Self(execution)
    }

    /// `None` if the plan depends on a value that cannot be kept.
    pub fn finish(self) -> Option<Vec<Assumption>> {
        self.0.assumptions.lock().take()
    }
}

/// A derived expression holds the slot that holds the execution, so none may stay behind in it.
impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.0.assumptions.lock().take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Argument;

    #[test]
    fn a_size_may_halve_or_double() {
        let near = [0, 49, 50, 200, 201].map(|now| is_near(100, now));
        assert_eq!(near, [false, false, true, true, false]);
        assert!(is_near(0, 2) && !is_near(0, 3));
    }

    #[test]
    fn only_a_parameter_that_planning_reads_is_assumed() {
        let with = |values: [i64; 2]| {
            let arguments = values.map(|it| Argument { value: it.into(), is_typed: true });
            Execution::new(
                Default::default(),
                Snapshot::default(),
                arguments.into(),
                Default::default(),
            )
        };
        let first = with([1, 2]);
        let recording = Recording::start(&first);
        assert_eq!(
            [first.peek(1).unwrap(), first.parameter(2).unwrap()],
            [1i64.into(), 2i64.into()]
        );
        let assumptions = recording.finish().unwrap();
        let binds = |values| assumptions.iter().all(|it| it.bind_parameters(&with(values)));
        assert_eq!([binds([7, 2]), binds([1, 7])], [true, false]);
    }
}
