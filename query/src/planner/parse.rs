//! From one statement's tokens to a syntax tree that is ready for the binder.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::FunctionRegistry;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::exprs::syntax::is_word;
use crate::planner::table_functions::expand_table_names;
use crate::sql::{self, CopyFrom, Source, Train, is_code};

pub(crate) enum Command {
    Sql(Statement),
    /// `BACKUP TO 'path'`
    Backup(String),
    Checkpoint,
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
            tokens if let Some(copy) = CopyFrom::parse(tokens)? => {
                return Ok(Command::CopyFrom(copy));
            }
            tokens if let Some(mut train) = Train::parse(tokens)? => {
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
        let mut statement = sql::parse(self.tokens.clone())?;
        sql::prepare(&mut statement, functions, expand_table_names)?;
        Ok(Command::Sql(statement))
    }

    /// The words that it has in double quotes.
    pub(crate) fn quoted_names(&self) -> Arc<HashSet<String>> {
        let names = self.tokens.iter().filter_map(|token| match &token.token {
            Token::Word(word) if word.quote_style.is_some() => Some(word.value.clone()),
            _ => None,
        });
        Arc::new(names.collect())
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
