//! From one statement's tokens to a syntax tree that is ready for the binder.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::FunctionRegistry;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::exprs::syntax::is_word;
use crate::planner::table_functions::expand_table_names;
use crate::sources::files::QuotedNames;
use crate::sql::{self, CopyFrom, Source, Train, is_code};

pub(crate) enum Command {
    Sql(Statement),
    /// `BACKUP TO 'path'`
    Backup(String),
    Checkpoint,
    /// `SUMMARIZE`, with its query.
    Summarize(Statement),
    /// `CREATE EXTENSION vector`, which is built in.
    Nothing,
    CopyFrom(CopyFrom),
    Train(Train),
}

impl Source {
    pub(crate) fn parse(&self, functions: &dyn FunctionRegistry) -> Result<Command> {
        match &self.tokens[..] {
            [first, rest @ ..] if is_word(first, "backup") => {
                return backup_path(rest).map(Command::Backup);
            }
            [only] if is_word(only, "checkpoint") => return Ok(Command::Checkpoint),
            [first, rest @ ..] if is_word(first, "summarize") => {
                return summarized(first, rest, functions).map(Command::Summarize);
            }
            tokens if sql::loads_what_is_built_in(tokens) => return Ok(Command::Nothing),
            tokens if let Some(copy) = CopyFrom::parse(tokens)? => {
                return Ok(Command::CopyFrom(copy));
            }
            tokens if let Some(mut train) = Train::parse(tokens, &takes_lambda(functions))? => {
                sql::prepare(&mut train.loss, functions, expand_table_names)?;
                let is_explained = matches!(train.loss, Statement::Explain(_));
                return Ok(if is_explained {
                    Command::Sql(train.loss)
                } else {
                    Command::Train(train)
                });
            }
            _ => {}
        }
        statement(self.tokens.clone(), functions).map(Command::Sql)
    }

    /// The words that it has in double quotes.
    pub(crate) fn quoted_names(&self) -> Arc<QuotedNames> {
        let names = self.tokens.iter().filter_map(|token| match &token.token {
            Token::Word(word) if word.quote_style.is_some() => Some(word.value.clone()),
            _ => None,
        });
        Arc::new(QuotedNames(names.collect()))
    }
}

fn takes_lambda(functions: &dyn FunctionRegistry) -> impl Fn(&str) -> bool {
    |name| functions.higher_order_function(name).is_ok()
}

fn statement(tokens: Vec<TokenWithSpan>, functions: &dyn FunctionRegistry) -> Result<Statement> {
    let mut statement = sql::parse(tokens, &takes_lambda(functions))?;
    sql::prepare(&mut statement, functions, expand_table_names)?;
    Ok(statement)
}

/// The query of a SUMMARIZE, whose `rest` may also be just a table.
fn summarized(
    first: &TokenWithSpan,
    rest: &[TokenWithSpan],
    functions: &dyn FunctionRegistry,
) -> Result<Statement> {
    let starts_query = |it: &TokenWithSpan| {
        ["select", "from", "with", "values"].iter().any(|word| is_word(it, word))
    };
    let is_table = !rest.iter().find(|it| is_code(it)).is_some_and(starts_query);
    let from = is_table.then(|| TokenWithSpan::new(Token::make_keyword("FROM"), first.span));
    match statement(from.into_iter().chain(rest.iter().cloned()).collect(), functions)? {
        Statement::Statement(it) if matches!(&*it, ast::Statement::Query(query) if query.body.as_select().is_none_or(|it| it.into.is_none())) => {
            Ok(Statement::Statement(it))
        }
        _ => plan_err!("SUMMARIZE takes a table, a file or a query"),
    }
}

fn backup_path(tokens: &[TokenWithSpan]) -> Result<String> {
    match tokens.iter().filter(|token| is_code(token)).collect::<Vec<_>>()[..] {
        [to, TokenWithSpan { token: Token::SingleQuotedString(path), .. }] if is_word(to, "to") => {
            Ok(path.clone())
        }
        _ => plan_err!("write a backup as BACKUP TO 'path'"),
    }
}
