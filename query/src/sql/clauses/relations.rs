//! The clauses of FROM: relations, their aliases and joins.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableAliasColumnDef,
    TableFactor, TableFunctionArgs, TableWithJoins,
};

use super::{refuse, refuse_and_advise, refuse_clauses};

pub(crate) fn relation(relation: &mut TableFactor) -> Result<()> {
    match relation {
        TableFactor::Table {
            name,
            alias: new_name,
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample: _,
            index_hints,
        } => {
            if let Some(TableFunctionArgs { args: _, settings }) = args {
                table_function(name, *with_ordinality)?;
                refuse_clauses("a table function", &[(settings.is_some(), "SETTINGS")])?;
            }
            let clauses = [
                (!with_hints.is_empty() || !index_hints.is_empty(), "hints"),
                (version.is_some(), "a version"),
                (*with_ordinality, "ORDINALITY"),
                (!partitions.is_empty(), "PARTITION"),
                (json_path.is_some(), "a JSON path"),
            ];
            refuse_clauses("a table", &clauses)?;
            alias(new_name.as_ref())
        }
        TableFactor::Function { lateral: _, name, args, with_ordinality, alias: new_name } => {
            let has_names = args.iter().any(|it| !matches!(it, FunctionArg::Unnamed(_)));
            refuse_clauses("a LATERAL function", &[(has_names, "named arguments")])?;
            // `LATERAL unnest(…)` is bound as UNNEST is.
            let is_unnest = name.to_string().eq_ignore_ascii_case("unnest");
            table_function(name, *with_ordinality && !is_unnest)?;
            alias(new_name.as_ref())
        }
        TableFactor::Derived { lateral: _, subquery: _, alias: new_name, sample: _ }
        | TableFactor::UNNEST {
            alias: new_name,
            array_exprs: _,
            with_offset: _,
            with_offset_alias: _,
            with_ordinality: _,
        } => alias(new_name.as_ref()),
        TableFactor::NestedJoin { table_with_joins, alias: new_name } => {
            joins(table_with_joins)?;
            alias(new_name.as_ref())
        }
        TableFactor::TableFunction { .. } => {
            refuse_and_advise("TABLE(…)", "write the call without it")
        }
        TableFactor::Pivot { .. } => refuse_and_advise("PIVOT", "use aggregates with FILTER"),
        TableFactor::Unpivot { .. } => refuse_and_advise("UNPIVOT", "use UNION ALL"),
        TableFactor::JsonTable { .. } => refuse("JSON_TABLE"),
        TableFactor::OpenJsonTable { .. } => refuse("OPENJSON"),
        TableFactor::MatchRecognize { .. } => refuse("MATCH_RECOGNIZE"),
        TableFactor::XmlTable { .. } => refuse("XMLTABLE"),
        TableFactor::SemanticView { .. } => refuse("SEMANTIC_VIEW"),
    }
}

fn table_function(name: &ObjectName, with_ordinality: bool) -> Result<()> {
    if name.0.len() > 1 {
        return plan_err!("there is no table function {name}; write it without a schema");
    }
    if with_ordinality {
        let advice = "select row_number() OVER () from it";
        return refuse_and_advise(format_args!("{name}(…) WITH ORDINALITY"), advice);
    }
    Ok(())
}

pub(super) fn alias(alias: Option<&TableAlias>) -> Result<()> {
    let Some(TableAlias { explicit: _, name: _, columns, at }) = alias else { return Ok(()) };
    let has_types =
        columns.iter().any(|TableAliasColumnDef { name: _, data_type }| data_type.is_some());
    refuse_clauses("an alias", &[(has_types, "column types"), (at.is_some(), "AT")])
}

pub(super) fn joins(TableWithJoins { relation: _, joins }: &mut TableWithJoins) -> Result<()> {
    joins.iter_mut().try_for_each(join)
}

pub(super) fn join(join: &mut ast::Join) -> Result<()> {
    use JoinOperator::*;
    let ast::Join { relation: _, global, join_operator } = join;
    refuse_clauses("JOIN", &[(*global, "GLOBAL")])?;
    match join_operator {
        Join(constraint)
        | Inner(constraint)
        | Left(constraint)
        | LeftOuter(constraint)
        | Right(constraint)
        | RightOuter(constraint)
        | FullOuter(constraint)
        | Semi(constraint)
        | LeftSemi(constraint)
        | RightSemi(constraint)
        | Anti(constraint)
        | LeftAnti(constraint)
        | RightAnti(constraint) => match constraint {
            JoinConstraint::None => {
                plan_err!(
                    "a JOIN needs ON, USING, NATURAL or NEAREST; for all pairs write CROSS JOIN"
                )
            }
            JoinConstraint::On(_) | JoinConstraint::Using(_) | JoinConstraint::Natural => Ok(()),
        },
        CrossJoin(constraint) => {
            refuse_clauses("CROSS JOIN", &[(*constraint != JoinConstraint::None, "a condition")])
        }
        CrossApply | OuterApply => Ok(()),
        AsOf { .. } => refuse("ASOF JOIN"),
        StraightJoin(_) => refuse("STRAIGHT_JOIN"),
        ArrayJoin | LeftArrayJoin | InnerArrayJoin => refuse_and_advise("ARRAY JOIN", "use unnest"),
    }
}
