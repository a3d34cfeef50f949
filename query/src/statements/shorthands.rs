//! Spells out what the parser accepts but DataFusion would misread.

use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    Select, SelectFlavor, SelectItem, TableFactor, VisitMut, VisitorMut,
};

use crate::graphs::expand_table_names;

pub(super) fn expand_shorthands(statement: &mut Statement) {
    match statement {
        Statement::Statement(statement) => drop(statement.visit(&mut Expander)),
        Statement::Explain(explain) => expand_shorthands(&mut explain.statement),
        Statement::CopyTo(copy) => {
            if let CopyToSource::Query(query) = &mut copy.source {
                let _ = query.visit(&mut Expander);
            }
        }
        _ => {}
    }
}

struct Expander;

impl VisitorMut for Expander {
    type Break = ();

    /// A bare `FROM t` would have no columns.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(Default::default())];
            select.flavor = SelectFlavor::Standard;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<()> {
        expand_table_names(relation);
        ControlFlow::Continue(())
    }
}
