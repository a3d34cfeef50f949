//! The parser builds `a + b + c + …` in a loop, as a tree so deep that merely dropping it overflows
//! the stack, and counts only some of its own recursion. So depth is bounded from the tokens.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{LONGEST_CHAIN, MOST_SET_OPERATIONS};
use crate::exprs::syntax::DEEPEST_NESTING;

/// How often the parser may have to read a token that stands in brackets.
const MOST_READINGS: usize = 256;

/// A list of expressions within one pair of brackets, as far as it has been read.
#[derive(Default)]
struct List {
    deepest_item: usize,
    /// The ANDs and ORs of the last item, which part it into terms.
    connectives: usize,
    deepest_term: usize,
    /// Of the last term.
    operators: usize,
    deepest_bracket: usize,
}

impl List {
    fn term_depth(&self) -> usize {
        self.deepest_term.max(self.operators + self.deepest_bracket)
    }

    fn depth(&self) -> usize {
        self.deepest_item.max(self.connectives + self.term_depth())
    }

    fn end_item(&mut self) {
        *self = Self { deepest_item: self.depth(), ..Self::default() };
    }

    fn end_term(&mut self) {
        (self.deepest_term, self.connectives) = (self.term_depth(), self.connectives + 1);
        (self.operators, self.deepest_bracket) = (0, 0);
    }
}

/// `tokens` have no white space among them.
pub(crate) fn check_tokens(tokens: &[&TokenWithSpan]) -> Result<()> {
    check_nesting(tokens)?;
    check_chains(tokens)
}

fn check_nesting(tokens: &[&TokenWithSpan]) -> Result<()> {
    use Keyword::*;
    let keyword = |at: Option<usize>| match at.map(|at| &tokens[at].token) {
        Some(Token::Word(word)) => word.keyword,
        _ => NoKeyword,
    };
    // For each open bracket, how often what it holds may be read.
    let mut readings: Vec<usize> = Vec::new();
    let (mut angles, mut opened_in_a_row) = (0usize, 0);
    for (at, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                readings.push(readings.last().copied().unwrap_or(1))
            }
            Token::RParen | Token::RBracket | Token::RBrace => drop(readings.pop()),
            Token::Lt if matches!(keyword(at.checked_sub(1)), ARRAY | STRUCT) => angles += 1,
            Token::Gt => angles = angles.saturating_sub(1),
            Token::ShiftRight => angles = angles.saturating_sub(2),
            // In `FROM ((SELECT …) a JOIN b …)`, each bracket in turn is tried as the query's.
            _ if matches!(keyword(Some(at)), SELECT | WITH | FROM | VALUES) => {
                if let Some(last) = readings.last_mut() {
                    *last *= opened_in_a_row.max(1);
                }
            }
            _ => {}
        }
        opened_in_a_row = if *token == Token::LParen { opened_in_a_row + 1 } else { 0 };
        let line = span.start.line;
        if readings.len() + angles > DEEPEST_NESTING {
            return plan_err!("line {line}: the SQL is nested more than {DEEPEST_NESTING} deep");
        }
        if readings.last().is_some_and(|&readings| readings > MOST_READINGS) {
            return plan_err!("line {line}: queries in double brackets are nested too deeply");
        }
    }
    Ok(())
}

fn check_chains(tokens: &[&TokenWithSpan]) -> Result<()> {
    use Keyword::*;
    let mut list = List::default();
    let mut enclosing = Vec::new();
    let mut set_operations = 0;
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                enclosing.push(std::mem::take(&mut list))
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                let inner = std::mem::replace(&mut list, enclosing.pop().unwrap_or_default());
                list.deepest_bracket = list.deepest_bracket.max(inner.depth());
                list.operators += usize::from(*token == Token::RBracket);
            }
            Token::Comma => list.end_item(),
            Token::Word(word) => match word.keyword {
                WHEN => list.end_item(),
                UNION | EXCEPT | INTERSECT | MINUS => {
                    set_operations += 1;
                    list.end_item();
                }
                AND | OR | XOR => list.end_term(),
                IS | IN | LIKE | ILIKE | SIMILAR | REGEXP | RLIKE | BETWEEN | NOT | NOTNULL
                | AT | COLLATE | DIV | OPERATOR | OVERLAPS | MEMBER | PIVOT | UNPIVOT | EXPLAIN => {
                    list.operators += 1
                }
                _ if word.value.eq_ignore_ascii_case("isnull") => list.operators += 1,
                _ => {}
            },
            Token::Period
            | Token::Number(..)
            | Token::SingleQuotedString(_)
            | Token::Placeholder(_) => {}
            _ => list.operators += 1,
        }
        let line = span.start.line;
        if list.depth() > LONGEST_CHAIN {
            return plan_err!(
                "line {line}: an expression chains more than {LONGEST_CHAIN} operators"
            );
        }
        if set_operations > MOST_SET_OPERATIONS {
            return plan_err!(
                "line {line}: a statement has more than {MOST_SET_OPERATIONS} set operations"
            );
        }
    }
    Ok(())
}
