//! PREPARE, EXECUTE and DEALLOCATE.
//!
//! A statement is kept as text. Each EXECUTE runs that with its arguments, and so can find its plan kept.

use std::collections::HashMap;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast;
use parking_lot::Mutex;

use super::narrowing;
use crate::exprs::syntax;
use crate::planner::{Names, bind};
use crate::runtime::Argument;
use crate::sql::Source;

#[derive(Debug, Default)]
pub(crate) struct PreparedStatements(Mutex<HashMap<String, Prepared>>);

#[derive(Debug, Clone)]
struct Prepared {
    types: Vec<ast::DataType>,
    text: String,
}

impl PreparedStatements {
    pub fn prepare(
        &self,
        name: String,
        types: Vec<ast::DataType>,
        body: &ast::Statement,
        text: &str,
    ) -> Result<()> {
        use ast::Statement::{Delete, Insert, Merge, Query, Update};
        if !matches!(body, Query(_) | Insert(_) | Update(_) | Delete(_) | Merge(_)) {
            return plan_err!("only a query, INSERT, UPDATE, DELETE or MERGE can be prepared");
        }
        let mut all = self.0.lock();
        if all.contains_key(&name) {
            return exec_err!("the prepared statement '{name}' already exists");
        }
        all.insert(name, Prepared { types, text: text.into() });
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
    ) -> Result<Source> {
        let name = state.table_name(name)?;
        let Some(Prepared { types, text }) = self.0.lock().get(name.last()).cloned() else {
            return missing(name.last());
        };
        if !types.is_empty() && types.len() != arguments.len() {
            return plan_err!(
                "{name} takes {} parameter(s), but was given {}",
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
        Source::first_of(&text, evaluate(state, arguments).await?)
    }
}

async fn evaluate(state: SessionState, arguments: Vec<ast::Expr>) -> Result<Vec<Argument>> {
    if arguments.is_empty() {
        return Ok(Vec::new());
    }
    let query = ast::Statement::Query(syntax::select(arguments, Vec::new(), None)?);
    let plan = bind::plan_syntax(&state, query).await?;
    let typed = narrowing::with_final_types(&state, plan.clone())?;
    match &DataFrame::new(state, plan).collect().await?[..] {
        [row] if row.num_rows() == 1 => {
            let argument = |(index, column): (usize, &ArrayRef)| {
                let value = ScalarValue::try_from_array(column, 0)?;
                Ok(Argument {
                    value,
                    is_typed: narrowing::column_was_chosen(&typed, index, &DataType::Float32),
                })
            };
            row.columns().iter().enumerate().map(argument).collect()
        }
        _ => plan_err!("each argument of EXECUTE must be a single value"),
    }
}

fn missing<T>(name: &str) -> Result<T> {
    exec_err!("the prepared statement '{name}' does not exist")
}
