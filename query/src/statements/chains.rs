//! The parser limits nesting, but builds `a + b + c + …` in a loop, as a tree so deep that merely
//! dropping it overflows the stack. So the depth is bounded from the tokens.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const LONGEST_CHAIN: usize = 1000;
const MOST_SET_OPERATIONS: usize = 5000;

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

pub(super) fn check_chains(tokens: &[TokenWithSpan]) -> Result<()> {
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
                | AT | COLLATE | DIV | OPERATOR | OVERLAPS | MEMBER => list.operators += 1,
                _ => {}
            },
            Token::Whitespace(_)
            | Token::Period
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
