//! From a statement's syntax to a physical plan: binding, analysis, lowering.

pub(crate) mod bind;
mod catalog;
mod compiler;
pub(crate) mod distribution;
mod integer_joins;
mod keys;
mod lookup_joins;
mod lowering;
mod parameters;
mod parse;
mod physical;
mod plan_cache;
mod query;
mod resolve;
pub(crate) mod spool;
pub(crate) mod subqueries;
mod table_functions;
mod tensor_operators;

pub use self::catalog::TableFinder;
pub(crate) use self::catalog::{
    Names, Registered, SYSTEM_SCHEMA, Scope, as_written, check_free, has_namespace, is_built_in,
    is_external_table, is_reserved,
};
pub(crate) use self::compiler::Compiler;
pub(crate) use self::integer_joins::JoinByIntegers;
pub(crate) use self::keys::UseKeys;
pub(crate) use self::lookup_joins::LookUpJoins;
pub(crate) use self::lowering::has_subqueries;
pub(crate) use self::lowering::node::as_node;
pub(crate) use self::lowering::positions::{StoredColumn, by_position, with_inputs};
pub(crate) use self::parameters::{BindParameters, with_parameter_calls};
pub(crate) use self::parse::Command;
pub(crate) use self::physical::LoweringPlanner;
pub(crate) use self::plan_cache::{PlanCache, PlanKey, PlanSettings};
pub(crate) use self::query::{is_reusable, plan_optimised, plan_query};
pub(crate) use self::resolve::ResolveCalls;
pub(crate) use self::spool::PruneSpools;
pub(crate) use self::table_functions::{Gradient, TableFunction, TableFunctionPlanner};
pub(crate) use self::tensor_operators::TensorOperators;
