//! Words that leave no trace in the syntax tree, or that the parser takes for an alias.

use datafusion::common::Result;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{refuse, refuse_and_advise};
use crate::exprs::syntax::is_word;

/// `tokens` have no white space among them.
pub(crate) fn refuse_misread_words(tokens: &[&TokenWithSpan]) -> Result<()> {
    let is_at = |at: usize, words: &[&str]| {
        tokens.get(at).is_some_and(|token| words.iter().any(|word| is_word(token, word)))
    };
    if is_at(0, &["create"]) {
        let first = if is_at(1, &["or"]) && is_at(2, &["replace"]) { 3 } else { 1 };
        if is_at(first, &["or"]) {
            return refuse("CREATE OR ALTER");
        }
        if is_at(first, &["temp", "temporary"]) && !is_at(first + 1, &["table", "view"]) {
            return refuse("TEMPORARY, for other than a table or a view,");
        }
        if is_at(first, &["local", "global", "transient"]) {
            return refuse(format_args!("CREATE with {}", tokens[first]));
        }
    }
    for at in 1..tokens.len() {
        // Elsewhere the word is the name of a table or a column.
        let follows_table = matches!(
            tokens[at - 1].token,
            Token::Word(_) | Token::SingleQuotedString(_) | Token::RParen
        ) && !is_at(at - 1, &["as", "from", "join", "on", "and", "or", "not"]);
        if follows_table && is_at(at, &["positional"]) && is_at(at + 1, &["join"]) {
            return refuse_and_advise("POSITIONAL JOIN", "join on row_number() instead");
        }
        if follows_table && is_at(at, &["asof"]) && is_at(at + 1, &["join", "left", "inner"]) {
            return refuse_and_advise("ASOF JOIN", "use LATERAL with ORDER BY and LIMIT 1");
        }
        if is_at(at - 1, &["trim"])
            && is_at(at + 1, &["leading", "trailing"])
            && has_comma(&tokens[at..])
        {
            return refuse_and_advise(
                "TRIM with both a side and a comma",
                "write TRIM(LEADING characters FROM text)",
            );
        }
    }
    Ok(())
}

/// Whether the brackets that `tokens` start with hold a comma of their own.
fn has_comma(tokens: &[&TokenWithSpan]) -> bool {
    let mut depth = 0;
    for TokenWithSpan { token, .. } in tokens {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
            Token::RParen | Token::RBracket | Token::RBrace => depth -= 1,
            _ => {}
        }
        if depth <= 0 || (depth == 1 && *token == Token::Comma) {
            return depth == 1;
        }
    }
    false
}
