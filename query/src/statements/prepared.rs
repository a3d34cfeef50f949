//! PREPARE, EXECUTE and DEALLOCATE.
//!
//! A statement is kept as text and planned at each EXECUTE, when its tables' versions and its
//! parameters' types are known.

use std::collections::HashMap;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use parking_lot::Mutex;

use super::script::Argument;
use super::{Command, Parsed, narrowing, syntax};
use crate::tables::Names;

#[derive(Debug, Default)]
pub(crate) struct PreparedStatements(Mutex<HashMap<String, Prepared>>);

#[derive(Debug, Clone)]
struct Prepared {
    types: Vec<ast::DataType>,
    /// The whole PREPARE statement.
    source: String,
}

impl PreparedStatements {
    pub fn prepare(
        &self,
        name: String,
        types: Vec<ast::DataType>,
        body: &ast::Statement,
        source: &str,
    ) -> Result<()> {
        use ast::Statement::{Delete, Insert, Query, Update};
        if !matches!(body, Query(_) | Insert(_) | Update(_) | Delete(_)) {
            return plan_err!("only a query, INSERT, UPDATE or DELETE can be prepared");
        }
        let mut all = self.0.lock();
        if all.contains_key(&name) {
            return exec_err!("the prepared statement '{name}' already exists");
        }
        all.insert(name, Prepared { types, source: source.into() });
        Ok(())
    }

    pub fn deallocate(&self, name: &str) -> Result<()> {
        self.0.lock().remove(name).map_or_else(|| missing(name), |_| Ok(()))
    }

    /// The statement called `name`, with `arguments` for its parameters.
    pub async fn bind(
        &self,
        state: SessionState,
        name: &ast::ObjectName,
        arguments: Vec<ast::Expr>,
    ) -> Result<Parsed> {
        let name = state.table_name(name)?;
        let Some(Prepared { types, source }) = self.0.lock().get(name.last()).cloned() else {
            return missing(name.last());
        };
        if !types.is_empty() && types.len() != arguments.len() {
            return plan_err!(
                "{name} takes {} parameters, but was given {}",
                types.len(),
                arguments.len()
            );
        }
        let mut types = types.into_iter();
        let typed = |value| match types.next() {
            Some(data_type) => ast::Expr::Cast {
                kind: ast::CastKind::Cast,
                expr: Box::new(value),
                data_type,
                array: false,
                format: None,
            },
            None => value,
        };
        let arguments = arguments.into_iter().map(typed).collect();
        let mut parsed =
            Parsed::from_text(&source, evaluate(state.clone(), arguments).await?, &state)?;
        if let Command::Sql(Statement::Statement(statement)) = &mut parsed.command
            && let ast::Statement::Prepare { statement: body, .. } = &**statement
        {
            *statement = body.clone();
        }
        Ok(parsed)
    }
}

async fn evaluate(state: SessionState, arguments: Vec<ast::Expr>) -> Result<Vec<Argument>> {
    if arguments.is_empty() {
        return Ok(Vec::new());
    }
    let query = ast::Statement::Query(syntax::select(arguments, Vec::new(), None)?);
    let plan = syntax::plan(&state, query).await?;
    let typed = narrowing::with_final_types(&state, plan.clone())?;
    match &DataFrame::new(state, plan).collect().await?[..] {
        [row] if row.num_rows() == 1 => {
            let argument = |(index, column): (usize, &ArrayRef)| {
                let value = ScalarValue::try_from_array(column, 0)?;
                Ok(Argument { value, is_typed: narrowing::column_was_chosen(&typed, index) })
            };
            row.columns().iter().enumerate().map(argument).collect()
        }
        _ => plan_err!("each argument of EXECUTE must be a single value"),
    }
}

fn missing<T>(name: &str) -> Result<T> {
    exec_err!("the prepared statement '{name}' does not exist")
}
