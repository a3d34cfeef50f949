//! The parser reads `WITH t AS [NOT] MATERIALIZED (…)` only in its dialect for PostgreSQL.
//!
//! <https://github.com/apache/datafusion-sqlparser-rs/blob/main/src/parser/mod.rs>, `parse_cte`

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{CteAsMaterialized, Query, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Whitespace};

use crate::exprs::syntax::{is_word, visit};

/// The closing parenthesis of each CTE that was marked MATERIALIZED.
pub(crate) struct MaterializedCtes(Vec<Span>);

impl MaterializedCtes {
    /// Blanks the words that the parser would stumble over.
    pub fn take_from(tokens: &mut [TokenWithSpan]) -> Self {
        let mut words: Vec<_> =
            tokens.iter_mut().filter(|it| !matches!(it.token, Token::Whitespace(_))).collect();
        let (mut open, mut ends) = (Vec::new(), Vec::new());
        for position in 0..words.len() {
            match words[position].token {
                Token::LParen => {
                    let (before, after) = words.split_at_mut(position);
                    let marks = marks(before, after.get(1).map(|first| &**first));
                    open.push(marks.len() == 1);
                    marks.iter_mut().for_each(|it| it.token = Token::Whitespace(Whitespace::Space));
                }
                Token::RParen if open.pop() == Some(true) => ends.push(words[position].span),
                _ => {}
            }
        }
        Self(ends)
    }

    pub fn mark(mut self, mut statement: Statement) -> Statement {
        if !self.0.is_empty() {
            let ControlFlow::Continue(()) = visit(&mut statement, &mut self);
        }
        statement
    }
}

/// The `[NOT] MATERIALIZED` at the end of `before`. In `t AS materialized (a, b)` it is an alias.
fn marks<'a, 'b>(
    before: &'a mut [&'b mut TokenWithSpan],
    first_inside: Option<&TokenWithSpan>,
) -> &'a mut [&'b mut TokenWithSpan] {
    let starts_query = |first: &TokenWithSpan| {
        first.token == Token::LParen
            || ["select", "with", "values", "from"].iter().any(|word| is_word(first, word))
    };
    let count = match &*before {
        [.., last] if !is_word(last, "materialized") || !first_inside.is_some_and(starts_query) => {
            0
        }
        [.., first, _] if is_word(first, "as") => 1,
        [.., first, second, _] if is_word(first, "as") && is_word(second, "not") => 2,
        _ => 0,
    };
    let start = before.len() - count;
    &mut before[start..]
}

impl VisitorMut for MaterializedCtes {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            if self.0.contains(&cte.closing_paren_token.0.span) {
                cte.materialized = Some(CteAsMaterialized::Materialized);
            }
        }
        ControlFlow::Continue(())
    }
}
