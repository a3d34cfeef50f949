//! The type `STRUCT(a INT)` is `STRUCT<a INT>`.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Code, Edit, Edits};

/// In a call of the function `struct`, two words in a row start with one of these.
const PREFIXES: &[&str] = &["not", "case", "interval"];
/// Or they end with one of these.
const INFIXES: &[&str] = &[
    "as", "is", "in", "and", "or", "not", "like", "ilike", "between", "similar", "isnull",
    "notnull", "at",
];

pub(super) fn use_angle_brackets(code: &Code<'_>, edits: &mut Edits) {
    let is_word = |at| matches!(code.token(at), Token::Word(_));
    for at in code.positions().filter(|&at| code.is(at, &["struct"])) {
        let has_field = *code.token(at + 1) == Token::LParen
            && is_word(at + 2)
            && is_word(at + 3)
            && !code.is(at + 2, PREFIXES)
            && !code.is(at + 3, INFIXES);
        if has_field
            && let Some(end) = code.level_after(at + 2).find(|&it| *code.token(it) == Token::RParen)
        {
            edits.push((at + 1, Edit::Replace(vec![Token::Lt])));
            edits.push((end, Edit::Replace(vec![Token::Gt])));
        }
    }
}
