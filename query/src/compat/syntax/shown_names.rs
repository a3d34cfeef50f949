//! DataFusion pastes the names and patterns of SHOW into SQL text without quoting them. A quote in
//! one changes the query, or panics.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/sql/src/statement.rs>, `show_functions_to_plan`

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{Ident, ObjectName, ShowStatementFilter, Statement};

pub(crate) fn quote_shown_names(statement: &mut Statement) -> Result<()> {
    let parts = |name: &ObjectName| name.0.iter().filter_map(|it| it.as_ident().cloned()).collect();
    let names: Vec<Ident> = match statement {
        Statement::ShowFunctions { filter: Some(ShowStatementFilter::Like(pattern)) } => {
            *pattern = pattern.replace('\'', "''");
            return Ok(());
        }
        Statement::ShowVariable { variable } => variable.clone(),
        Statement::ShowCreate { obj_name, .. } => parts(obj_name),
        Statement::ShowColumns { show_options, .. } => {
            let table = show_options.show_in.as_ref().and_then(|it| it.parent_name.as_ref());
            table.map(parts).unwrap_or_default()
        }
        _ => return Ok(()),
    };
    // These are also looked up as they stand, so they cannot be escaped.
    match names.iter().find(|name| name.value.contains('\'')) {
        Some(name) => plan_err!("SHOW takes no name with a quote in it; try DESCRIBE {name}"),
        None => Ok(()),
    }
}
