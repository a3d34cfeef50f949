//! Spells out what the parser accepts but DataFusion would misread.

mod join_keys;

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    Query, Select, SelectFlavor, SelectItem, TableFactor, VisitMut, VisitorMut,
};

use self::join_keys::{spell_out_keys, spell_out_sort_keys};
use crate::graphs::expand_table_names;

pub(super) fn install(_: &SessionContext) -> Result<()> {
    Ok(())
}

pub(crate) fn prepare(statement: &mut Statement) -> Result<()> {
    let visited = match statement {
        Statement::Statement(statement) => statement.visit(&mut Expander),
        Statement::Explain(explain) => return prepare(&mut explain.statement),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            query.visit(&mut Expander)
        }
        _ => return Ok(()),
    };
    visited.break_value().map_or(Ok(()), Err)
}

fn stop_at_error(result: Result<()>) -> ControlFlow<DataFusionError> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

struct Expander;

impl VisitorMut for Expander {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        stop_at_error(spell_out_sort_keys(query))
    }

    /// A bare `FROM t` would have no columns.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(Default::default())];
            select.flavor = SelectFlavor::Standard;
        }
        stop_at_error(spell_out_keys(select))
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Self::Break> {
        expand_table_names(relation);
        ControlFlow::Continue(())
    }
}
