//! The parts of an operator's spec that are DataFusion's: expressions, schemas and plans.
//!
//! Their serialisation is DataFusion's too. So serde writes a number for each, and the parts travel
//! in a list beside the text.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) type Attachment = Arc<dyn Any + Send + Sync>;

thread_local! {
    /// serde passes no context down, so the list of the spec in hand is kept here.
    static ATTACHMENTS: RefCell<Vec<Attachment>> = const { RefCell::new(Vec::new()) };
}

/// Runs `work`, which writes or reads one spec, with `list` as its attachments. Gives the list back.
pub(crate) fn with_attachments<R>(
    list: Vec<Attachment>,
    work: impl FnOnce() -> R,
) -> (R, Vec<Attachment>) {
    ATTACHMENTS.set(list);
    (work(), ATTACHMENTS.take())
}

/// The physical expressions that `write` comes across as it serialises a spec.
pub(crate) fn attached_expressions<R>(write: impl FnOnce() -> R) -> Vec<Arc<dyn PhysicalExpr>> {
    let (_, list) = with_attachments(Vec::new(), write);
    list.iter().filter_map(|attachment| attachment.downcast_ref().cloned()).collect()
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

impl<T: Any + Clone + Send + Sync> Serialize for Attached<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ATTACHMENTS.with_borrow_mut(|list| list.push(Arc::new(self.0.clone())));
        (ATTACHMENTS.with_borrow(Vec::len) - 1).serialize(serializer)
    }
}

impl<'de, T: Any + Clone> Deserialize<'de> for Attached<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let index = usize::deserialize(deserializer)?;
        let found = ATTACHMENTS.with_borrow(|list| list.get(index)?.downcast_ref().cloned());
        found.map(Self).ok_or_else(|| D::Error::custom(format!("attachment {index} does not fit")))
    }
}
