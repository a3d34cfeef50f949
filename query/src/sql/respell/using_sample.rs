//! `USING SAMPLE 10%` draws from all that FROM gives, before WHERE. The parser's PREWHERE stands
//! just there, so it carries the sample as `PREWHERE "USING SAMPLE"(size, is_percent [, seed])`.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Code, Edit, Edits};

pub(crate) const USING_SAMPLE: &str = "USING SAMPLE";
const METHODS: &[&str] = &["reservoir", "bernoulli", "system"];
const LATER_CLAUSES: &[&str] = &["where", "group", "having", "window", "qualify"];

pub(super) fn move_after_from(code: &Code<'_>, edits: &mut Edits) -> Result<()> {
    let is_number = |at| matches!(code.token(at), Token::Number(..));
    let is_clause = |&at: &usize| {
        code.is(at, &["using"])
            && code.is(at + 1, &["sample"])
            && (is_number(at + 2)
                || code.is(at + 2, METHODS)
                || matches!(code.token(at + 2), Token::Placeholder(_)))
    };
    for start in code.positions().filter(is_clause) {
        // After the size, a number is the seed, as in `10% (bernoulli, 42)` or `REPEATABLE (42)`.
        let (mut end, mut numbers, mut is_percent) = (start + 2, Vec::new(), false);
        loop {
            let is_within = code.openers.get(end).is_some_and(|it| *it > code.openers[start]);
            match code.token(end) {
                number @ Token::Number(..) => numbers.push(number.clone()),
                token if *token == Token::Mod || code.is(end, &["percent"]) => is_percent = true,
                Token::LParen => {}
                Token::RParen | Token::Comma if is_within => {}
                _ if code.is(end, METHODS) || code.is(end, &["rows", "repeatable"]) => {}
                _ => break,
            }
            end += 1;
        }
        let ([size] | [size, _]) = &numbers[..] else {
            return plan_err!(
                "write USING SAMPLE 100 ROWS or USING SAMPLE 10%, and perhaps REPEATABLE (42)"
            );
        };
        let unit = Token::make_keyword(if is_percent { "TRUE" } else { "FALSE" });
        let name = Token::make_word(USING_SAMPLE, Some('"'));
        let mut clause = vec![Token::make_keyword("PREWHERE"), name, Token::LParen];
        clause.extend([size.clone(), Token::Comma, unit]);
        clause.extend(numbers.get(1).into_iter().flat_map(|seed| [Token::Comma, seed.clone()]));
        clause.push(Token::RParen);

        let is_from = |&it: &usize| {
            code.is_keyword(it, &["from"]) && !code.is(it.wrapping_sub(1), &["distinct"])
        };
        let since_from = code.level_before(start).take_while(|it| !is_from(it));
        let first_later = since_from.filter(|&it| code.is_keyword(it, LATER_CLAUSES)).last();
        edits.push((first_later.unwrap_or(start), Edit::PutBefore(clause)));
        edits.extend((start..end).map(|at| (at, Edit::Replace(Vec::new()))));
    }
    Ok(())
}

/// `TABLESAMPLE 10%` and `TABLESAMPLE reservoir(100)`, in the words of the standard.
pub(super) fn spell_out_tablesamples(code: &Code<'_>, edits: &mut Edits) {
    for start in code.positions().filter(|&at| code.is_keyword(at, &["tablesample"])) {
        if code.is(start + 1, &["reservoir"]) {
            edits.push((start + 1, Edit::Replace(Vec::new())));
        }
        let size = (start + 1..start + 4).find(|&at| matches!(code.token(at), Token::Number(..)));
        let is_unit = |&at: &usize| {
            *code.token(at) == Token::Mod
                && !matches!(code.token(at + 1), Token::Number(..) | Token::LParen)
        };
        let percent = size.map(|at| at + 1).filter(is_unit);
        edits.extend(percent.map(|at| (at, Edit::Replace(vec![Token::make_keyword("PERCENT")]))));
    }
}
