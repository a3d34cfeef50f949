//! `FROM t WHERE …` is `SELECT * FROM t WHERE …`. The parser ends such a query after its tables.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Code, Edit, Edits};

const SET_OPERATIONS: &[&str] = &["union", "intersect", "except"];
/// After one of these, FROM starts no query.
const OWNERS: &[&str] = &["select", "delete", "update", "copy", "show", "merge", "from", "revoke"];

pub(super) fn add_select_lists(code: &Code<'_>, edits: &mut Edits) {
    for at in
        code.positions().filter(|&at| code.is_keyword(at, &["from"]) && starts_query(code, at))
    {
        let mut rest = code.level_after(at).take_while(|&it| !code.is_keyword(it, SET_OPERATIONS));
        if !rest.any(|it| code.is_keyword(it, &["select"])) {
            edits.push((at, Edit::PutBefore(vec![Token::make_keyword("SELECT"), Token::Mul])));
        }
    }
}

fn starts_query(code: &Code<'_>, at: usize) -> bool {
    let mut before =
        code.level_before(at).skip_while(|&it| code.is(it, &["all", "by", "distinct", "name"]));
    match (before.next(), code.openers[at]) {
        (Some(last), _) if code.is_keyword(last, SET_OPERATIONS) => {
            !code.is(last.wrapping_sub(1), &["as"])
        }
        _ if code.is(at.wrapping_sub(1), &["distinct"]) => false,
        (_, Some(opener)) if opener + 1 == at => !code.is(opener.wrapping_sub(1), &["trim"]),
        // As in `EXTRACT(year FROM …)`.
        (_, Some(opener)) if !code.is(opener + 1, &["with"]) => false,
        _ => !code.level_before(at).any(|it| code.is_keyword(it, OWNERS)),
    }
}
