//! The parts of an operator's spec that are DataFusion's: expressions, schemas and plans.
//!
//! DataFusion asks each operator for all its expressions. Serialising a spec comes across every one,
//! so that no spec has to list them by hand.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;
use serde::{Serialize, Serializer};

thread_local! {
    /// serde passes no context down, so those of the spec in hand are kept here.
    static EXPRESSIONS: RefCell<Vec<Arc<dyn PhysicalExpr>>> = const { RefCell::new(Vec::new()) };
}

/// The physical expressions that `write` comes across as it serialises a spec.
pub(crate) fn attached_expressions<R>(write: impl FnOnce() -> R) -> Vec<Arc<dyn PhysicalExpr>> {
    write();
    EXPRESSIONS.take()
}

#[derive(Debug, Clone)]
pub(crate) struct Attached<T>(pub T);

pub(crate) type AttachedExpr = Attached<Arc<dyn PhysicalExpr>>;

impl<T> Deref for Attached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Any> Serialize for Attached<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let expr = (&self.0 as &dyn Any).downcast_ref::<Arc<dyn PhysicalExpr>>();
        EXPRESSIONS.with_borrow_mut(|list| list.extend(expr.cloned()));
        serializer.serialize_unit()
    }
}
