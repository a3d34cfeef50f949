//! A fragment as bytes. Its expressions are in DataFusion's own form, and each is checked to come back as it was.
//!
//! DataFusion's form for whole plans is read back through its SQL builder, which rewrites them.

use std::sync::Arc;

use bytes::Bytes;
use core_db::Name;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{
    Column, DataFusionError, NullEquality, NullHandling, RecursionUnnestOption, Result,
    TableReference, UnnestOptions, internal_datafusion_err, not_impl_err,
};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{
    Expr, Join, JoinConstraint, LogicalPlan, LogicalPlanBuilder, Sort, SubqueryAlias, Unnest,
    Window,
};
use datafusion_proto::logical_plan::from_proto::parse_expr;
use datafusion_proto::logical_plan::to_proto::serialize_expr;
use datafusion_proto::protobuf::LogicalExprNode;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::functions::Functions;
use crate::exprs::build::{Build, one_row};
use crate::exprs::{parameter_number, placeholder};

/// What a scan of a fragment reads.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Input {
    Stored {
        name: Vec<String>,
        has_positions: bool,
    },
    /// The files with this number.
    Parquet(usize),
}

/// What a fragment calls the rows that the coordinator has computed for it.
pub(crate) fn input_name(number: usize) -> Name {
    Name::new([format!("input {}", number + 1)])
}

#[derive(Message)]
struct Node {
    /// A [`Kind`], as JSON.
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(message, repeated, tag = "2")]
    exprs: Vec<LogicalExprNode>,
    #[prost(message, repeated, tag = "3")]
    inputs: Vec<Node>,
}

/// All of a node but its expressions and inputs.
#[derive(Serialize, Deserialize)]
enum Kind {
    OneRow,
    Scan {
        input: Input,
        name: Vec<String>,
        projection: Option<Vec<usize>>,
    },
    Projection,
    Filter,
    Alias(Vec<String>),
    /// Its expressions are its pairs of keys, and then any filter.
    Join {
        kind: String,
        null_equals_null: bool,
        null_aware: bool,
    },
    Aggregate {
        keys: usize,
    },
    Window,
    /// Whether each key ascends, and whether its NULLs come first.
    Sort {
        keys: Vec<(bool, bool)>,
        fetch: Option<usize>,
    },
    /// Its expressions are the input and the output of each recursion, and then its columns.
    Unnest {
        depths: Vec<usize>,
        nulls: usize,
    },
}

const NULL_HANDLINGS: [NullHandling; 3] =
    [NullHandling::Drop, NullHandling::Preserve, NullHandling::PreserveAndExpandEmpty];

type Providers = [(Input, Arc<dyn TableProvider>)];

/// `providers` are those that the scans of `plan` have.
pub(super) fn encode(
    plan: &LogicalPlan,
    providers: &Providers,
    session: &dyn Session,
) -> Result<Bytes> {
    Ok(Codec::new(session)?.encode(plan, providers)?.encode_to_vec().into())
}

pub(crate) fn decode(
    bytes: &[u8],
    open: impl Fn(&Input) -> Result<Arc<dyn TableProvider>>,
    session: &dyn Session,
) -> Result<LogicalPlan> {
    Codec::new(session)?.decode(&Node::decode(bytes).map_err(external)?, &open)
}

struct Codec {
    functions: Functions,
    context: Arc<TaskContext>,
}

impl Codec {
    fn new(session: &dyn Session) -> Result<Self> {
        let context = session.task_ctx();
        Ok(Self { functions: Functions::new(context.clone())?, context })
    }

    fn encode(&self, plan: &LogicalPlan, providers: &Providers) -> Result<Node> {
        let mut exprs = plan.expressions();
        let kind = match plan {
            LogicalPlan::EmptyRelation(_) => Kind::OneRow,
            LogicalPlan::TableScan(scan) => {
                let own = source_as_provider(&scan.source)?;
                let input =
                    providers.iter().find(|(_, it)| Arc::ptr_eq(it, &own)).ok_or_else(malformed)?;
                Kind::Scan {
                    input: input.0.clone(),
                    name: scan.table_name.to_vec(),
                    projection: scan.projection.clone(),
                }
            }
            LogicalPlan::Projection(_) => Kind::Projection,
            LogicalPlan::Filter(_) => Kind::Filter,
            LogicalPlan::SubqueryAlias(it) => Kind::Alias(it.alias.to_vec()),
            LogicalPlan::Join(join) => {
                exprs = join
                    .on
                    .iter()
                    .cloned()
                    .flat_map(<[_; 2]>::from)
                    .chain(join.filter.clone())
                    .collect();
                let null_equals_null = join.null_equality == NullEquality::NullEqualsNull;
                Kind::Join {
                    kind: join.join_type.to_string(),
                    null_equals_null,
                    null_aware: join.null_aware,
                }
            }
            LogicalPlan::Aggregate(it) => Kind::Aggregate { keys: it.group_expr.len() },
            LogicalPlan::Window(_) => Kind::Window,
            LogicalPlan::Sort(Sort { expr, fetch, .. }) => Kind::Sort {
                keys: expr.iter().map(|it| (it.asc, it.nulls_first)).collect(),
                fetch: *fetch,
            },
            LogicalPlan::Unnest(Unnest { exec_columns, options, .. }) => {
                let ends =
                    options.recursions.iter().flat_map(|it| [&it.input_column, &it.output_column]);
                exprs = ends.chain(exec_columns).cloned().map(Expr::Column).collect();
                let nulls = NULL_HANDLINGS.iter().position(|it| *it == options.null_handling);
                let depths = options.recursions.iter().map(|it| it.depth).collect();
                Kind::Unnest { depths, nulls: nulls.ok_or_else(malformed)? }
            }
            other => return not_impl_err!("{} cannot be sent", other.display()),
        };
        Ok(Node {
            kind: serde_json::to_string(&kind).map_err(external)?,
            exprs: exprs.iter().map(|expr| self.encode_expr(expr)).collect::<Result<_>>()?,
            inputs: plan
                .inputs()
                .into_iter()
                .map(|it| self.encode(it, providers))
                .collect::<Result<_>>()?,
        })
    }

    fn decode(
        &self,
        node: &Node,
        open: &dyn Fn(&Input) -> Result<Arc<dyn TableProvider>>,
    ) -> Result<LogicalPlan> {
        let mut exprs =
            node.exprs.iter().map(|it| self.decode_expr(it)).collect::<Result<Vec<_>>>()?;
        let mut inputs = node.inputs.iter().map(|input| self.decode(input, open));
        let mut input = || inputs.next().ok_or_else(malformed)?;
        match serde_json::from_str(&node.kind).map_err(external)? {
            Kind::OneRow => one_row(),
            Kind::Scan { input, name, projection } => {
                let source = provider_as_source(open(&input)?);
                LogicalPlanBuilder::scan_with_filters(table_of(&name)?, source, projection, exprs)?
                    .build()
            }
            Kind::Projection => input()?.project(exprs),
            Kind::Filter => input()?.filter(exprs),
            Kind::Alias(name) => SubqueryAlias::try_new(input()?.into(), table_of(&name)?)
                .map(LogicalPlan::SubqueryAlias),
            Kind::Join { kind, null_equals_null, null_aware } => {
                let (keys, filter) = exprs.as_chunks::<2>();
                let (on, filter) =
                    (keys.iter().cloned().map(Into::into).collect(), filter.first().cloned());
                let nulls = if null_equals_null {
                    NullEquality::NullEqualsNull
                } else {
                    NullEquality::NullEqualsNothing
                };
                let (left, right) = (input()?.into(), input()?.into());
                Join::try_new(
                    left,
                    right,
                    on,
                    filter,
                    kind.parse()?,
                    JoinConstraint::On,
                    nulls,
                    null_aware,
                )
                .map(LogicalPlan::Join)
            }
            Kind::Aggregate { keys } => {
                let aggregates = exprs.split_off(keys.min(exprs.len()));
                input()?.aggregate(exprs, aggregates)
            }
            Kind::Window => Window::try_new(exprs, input()?.into()).map(LogicalPlan::Window),
            Kind::Sort { keys, fetch } => {
                let expr = exprs
                    .into_iter()
                    .zip(keys)
                    .map(|(it, (asc, nulls_first))| it.sort(asc, nulls_first));
                Ok(LogicalPlan::Sort(Sort { expr: expr.collect(), input: input()?.into(), fetch }))
            }
            Kind::Unnest { depths, nulls } => {
                let mut columns = exprs.iter().filter_map(|it| it.try_as_col().cloned());
                let recursion = |depth| {
                    Some(RecursionUnnestOption {
                        input_column: columns.next()?,
                        output_column: columns.next()?,
                        depth,
                    })
                };
                let recursions = depths.into_iter().map_while(recursion).collect();
                let null_handling = *NULL_HANDLINGS.get(nulls).ok_or_else(malformed)?;
                let options = UnnestOptions { null_handling, recursions };
                Unnest::try_new(input()?.into(), columns.collect(), options)
                    .map(LogicalPlan::Unnest)
            }
        }
    }

    fn encode_expr(&self, expr: &Expr) -> Result<LogicalExprNode> {
        let plain = expr.clone().transform_up(|part| {
            Ok(Transformed::yes(match part {
                // DataFusion would write the table as text, and parse `data.parquet` as two names.
                Expr::Column(Column { relation, name, .. }) => {
                    let parts = (relation.map(|table| table.to_vec()), name);
                    Column::from_name(serde_json::to_string(&parts).map_err(external)?).into()
                }
                Expr::ScalarVariable(field, names) => {
                    Expr::Placeholder(Placeholder::new_with_field(names.concat(), Some(field)))
                }
                other => other,
            }))
        });
        let encoded = serialize_expr(&plain.data()?, &self.functions)?;
        if self.decode_expr(&encoded)? == *expr {
            Ok(encoded)
        } else {
            not_impl_err!("{expr} cannot be sent")
        }
    }

    fn decode_expr(&self, encoded: &LogicalExprNode) -> Result<Expr> {
        let restore = |part| {
            Ok(Transformed::yes(match part {
                Expr::Column(column) => {
                    let (table, name): (Option<Vec<String>>, String) =
                        serde_json::from_str(&column.name).map_err(external)?;
                    Column::new(table.as_deref().map(table_of).transpose()?, name).into()
                }
                Expr::Placeholder(Placeholder { id, field }) => {
                    let (number, field) = parameter_number(&id).zip(field).ok_or_else(malformed)?;
                    placeholder(number, field.data_type().clone(), false)
                }
                other => other,
            }))
        };
        parse_expr(encoded, &self.context, &self.functions)?.transform_up(restore).data()
    }
}

fn table_of(parts: &[String]) -> Result<TableReference> {
    match parts {
        [table] => Ok(TableReference::bare(&**table)),
        [schema, table] => Ok(TableReference::partial(&**schema, &**table)),
        [catalog, schema, table] => Ok(TableReference::full(&**catalog, &**schema, &**table)),
        _ => Err(malformed()),
    }
}

pub(super) fn external(cause: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(cause))
}

pub(super) fn malformed() -> DataFusionError {
    internal_datafusion_err!("a fragment is malformed")
}
