//! The clauses of a query and of a SELECT.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    Cte, Expr, ExprWithAliasAndOrderBy, Fetch, GroupByExpr, GroupByWithModifier, LimitClause,
    OrderByOptions, PipeOperator, Query, Select, SelectInto, Value, With,
};

use super::relations::{alias, join, joins};
use super::{refuse, refuse_and_advise, refuse_clauses};
use crate::exprs::syntax::name_of;
use crate::sql::respell::USING_SAMPLE;

pub(crate) fn query(query: &mut Query) -> Result<()> {
    let Query {
        with,
        body: _,
        order_by: _,
        limit_clause,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    refuse_clauses(
        "a query",
        &[
            (!locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (for_clause.is_some(), "FOR XML, FOR JSON or FOR BROWSE"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
        ],
    )?;
    if let Some(With { with_token: _, recursive: _, cte_tables }) = with {
        for Cte { alias: name, query: _, from, materialized: _, closing_paren_token: _ } in
            cte_tables
        {
            refuse_clauses("a CTE", &[(from.is_some(), "FROM after it")])?;
            alias(Some(name))?;
        }
    }
    if let Some(fetch) = fetch.take() {
        fetch_as_limit(fetch, limit_clause)?;
    }
    pipe_operators.iter_mut().try_for_each(pipe_operator)
}

fn fetch_as_limit(fetch: Fetch, clause: &mut Option<LimitClause>) -> Result<()> {
    let Fetch { with_ties, percent, quantity } = fetch;
    if with_ties {
        return refuse_and_advise(
            "FETCH … WITH TIES",
            "write QUALIFY rank() OVER (ORDER BY …) <= n",
        );
    }
    refuse_clauses("FETCH", &[(percent, "PERCENT")])?;
    let unlimited = LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
    let LimitClause::LimitOffset { limit: limit @ None, .. } = clause.get_or_insert(unlimited)
    else {
        return plan_err!("a query cannot have both LIMIT and FETCH");
    };
    *limit = Some(quantity.unwrap_or_else(|| Expr::value(Value::Number("1".into(), false))));
    Ok(())
}

fn pipe_operator(operator: &mut PipeOperator) -> Result<()> {
    match operator {
        PipeOperator::Join(piped) => join(piped),
        PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
            let is_ordered = |ExprWithAliasAndOrderBy { expr: _, order_by }: &_| {
                let OrderByOptions { asc, nulls_first } = order_by;
                asc.is_some() || nulls_first.is_some()
            };
            let is_ordered = full_table_exprs.iter().chain(&*group_by_expr).any(is_ordered);
            refuse_clauses("|> AGGREGATE", &[(is_ordered, "ASC, DESC or NULLS")])
        }
        _ => Ok(()),
    }
}

pub(crate) fn select(select: &mut Select, is_statement: bool) -> Result<()> {
    let Select {
        select_token: _,
        optimizer_hints: _,
        distinct: _,
        select_modifiers,
        top,
        top_before_distinct: _,
        projection: _,
        exclude,
        into,
        from,
        lateral_views,
        prewhere,
        selection: _,
        connect_by,
        group_by,
        cluster_by,
        distribute_by,
        sort_by,
        having: _,
        named_window: _,
        qualify: _,
        window_before_qualify: _,
        value_table_mode,
        flavor: _,
    } = select;
    let is_sample = |it: &Expr| matches!(it, Expr::Function(call) if name_of(call) == USING_SAMPLE);
    refuse_clauses(
        "SELECT",
        &[
            (select_modifiers.is_some(), "a modifier"),
            (top.is_some(), "TOP"),
            (exclude.is_some(), "EXCLUDE after its last column"),
            (!lateral_views.is_empty(), "LATERAL VIEW"),
            (prewhere.as_ref().is_some_and(|it| !is_sample(it)), "PREWHERE"),
            (!connect_by.is_empty(), "CONNECT BY or START WITH"),
            (!cluster_by.is_empty(), "CLUSTER BY"),
            (!distribute_by.is_empty(), "DISTRIBUTE BY"),
            (!sort_by.is_empty(), "SORT BY"),
            (value_table_mode.is_some(), "AS STRUCT or AS VALUE"),
        ],
    )?;
    if let Some(SelectInto { temporary: _, unlogged, table: _, name: _ }) = into {
        if !is_statement {
            return refuse_and_advise("INTO within a larger statement", "use CREATE TABLE … AS");
        }
        refuse_clauses("SELECT INTO", &[(*unlogged, "UNLOGGED")])?;
    }
    from.iter_mut().try_for_each(joins)?;
    grouping(group_by)
}

fn grouping(group_by: &mut GroupByExpr) -> Result<()> {
    let (keys, modifiers) = match group_by {
        GroupByExpr::Expressions(keys, modifiers) => (keys, modifiers),
        GroupByExpr::All(modifiers) => {
            return modifiers
                .first()
                .map_or(Ok(()), |it| refuse(format_args!("GROUP BY ALL {it}")));
        }
    };
    let sets = match modifiers[..] {
        [] => return Ok(()),
        [GroupByWithModifier::Rollup] => Expr::Rollup,
        [GroupByWithModifier::Cube] => Expr::Cube,
        [.., ref last] => return refuse(format_args!("GROUP BY … {last}")),
    };
    *keys = vec![sets(keys.drain(..).map(|key| vec![key]).collect())];
    modifiers.clear();
    Ok(())
}
