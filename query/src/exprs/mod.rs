//! Building blocks for DataFusion's syntax trees, expressions and plans.

pub(crate) mod adapted;
mod approximately;
mod attached;
mod bound;
mod buckets;
pub(crate) mod build;
mod calls;
mod cast;
pub(crate) mod ensure;
mod identity;
mod inspect;
mod parameter;
mod rewrite;
mod selection;
mod sliding;
mod states;
pub(crate) mod syntax;
pub(crate) mod wrapped;
mod xor;

pub(crate) use self::adapted::Adaptation;
pub(crate) use self::approximately::Approximately;
pub(crate) use self::attached::{Attached, AttachedExpr, attached_expressions};
pub(crate) use self::bound::{BoundExpr, CHUNK_ROWS, Reads};
pub(crate) use self::buckets::{BUCKETS, InBuckets};
pub(crate) use self::calls::{as_call, for_rows};
pub(crate) use self::cast::CheckedCast;
pub(crate) use self::identity::Identity;
pub(crate) use self::inspect::{any_expression, any_node, any_part, is_volatile, visible_columns};
pub(crate) use self::parameter::{
    Parameter, as_placeholder, derived_placeholder, has_placeholder, is_typed_placeholder,
    parameter_call, parameter_number, placeholder, with_parameter_values,
};
pub(crate) use self::rewrite::{rewrite_expressions, rewrite_named};
pub(crate) use self::selection::RowSelection;
pub(crate) use self::sliding::{Sliding, Summary};
pub(crate) use self::states::{MergeOf, StateOf};
pub(crate) use self::wrapped::Accumulators;
pub(crate) use self::xor::Xor;
