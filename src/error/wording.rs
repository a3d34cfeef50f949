//! DataFusion's errors in words for the author of a statement: without the stages that they passed
//! through, pleas for a bug report, plans, or Rust's notation.

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

use super::notation::in_sql_terms;

/// An error that wraps another has its text, with these.
const NOISE: [&str; 15] = [
    "\nThis issue was likely caused by a bug in DataFusion's code. Please help us to resolve this by filing a bug report in our issue tracker: https://github.com/apache/datafusion/issues",
    "Error during planning: ",
    "Execution error: ",
    "Internal error: ",
    "External error: ",
    "Schema error: ",
    "Arrow error: ",
    "Cast error: ",
    "Compute error: ",
    "Parser error: ",
    "Invalid argument error: ",
    "This feature is not implemented: ",
    "Invalid or Unsupported Configuration: ",
    "While expanding wildcard, ",
    "Assertion failed: ",
];

/// What to say instead, where DataFusion's words hold all of these.
const ADVICE: [(&[&str], &str); 14] = [
    (&["Array overflow on abs"], "overflow: the result of abs is out of range for its type"),
    (&["Overflow in AvgAccumulator"], "overflow: the average is out of range for its decimal type"),
    (&["INTERVAL expression cannot be"], "in a frame, write an interval as INTERVAL '40 days'"),
    (
        &["Fail to merge schema field"],
        "the files give one column different types; read them one by one, with UNION ALL",
    ),
    (
        &["logical expression WindowFunction"],
        "a window function can stand only in a select list, QUALIFY or ORDER BY",
    ),
    (
        &["logical expression AggregateFunction"],
        "an aggregate can stand only in a select list, HAVING, QUALIFY or ORDER BY",
    ),
    (&["array_slice(Utf8"], "text has no slices; use substr(text, start, length)"),
    (&["ould not find config namespace"], "there is no such setting; SHOW ALL lists them"),
    (
        &["is not a variable which can be viewed"],
        "SHOW takes TABLES, CREATE TABLE, ALL or a setting; for a table's columns, use DESCRIBE",
    ),
    (&["'AtArrow' is not supported"], "@> takes lists; in JSON, compare what ->> gives"),
    (
        &["'sqlite_master' not found"],
        "there is no sqlite_master; in place of pandas' to_sql, use append(…, create=True)",
    ),
    (&["Unnest should be rewritten"], "unnest can stand only in a select list or in FROM"),
    (&["only support Literal types", "Window"], "a window function's offset must be a constant"),
    (
        &["Dot access not supported"],
        "write a field of a computed value as value['field'], and a call as f(value)",
    ),
];

pub(super) fn describe(error: &DataFusionError) -> String {
    let root = error.find_root();
    let message = match root {
        DataFusionError::SQL(cause, _) => return of_syntax(cause),
        DataFusionError::ResourcesExhausted(message) => return message.clone(),
        // It lists columns, which must be spelled as they are.
        DataFusionError::SchemaError(cause, _) => return cause.to_string(),
        DataFusionError::Plan(message) => message.clone(),
        other => other.strip_backtrace(),
    };
    let is_about = |signs: &[&str]| signs.iter().all(|sign| message.contains(sign));
    if let Some((_, advice)) = ADVICE.iter().find(|(signs, _)| is_about(signs)) {
        return (*advice).into();
    }
    let message = of_misfit_call(&message).unwrap_or(message);
    let message = NOISE.iter().fold(message, |message, noise| message.replace(noise, ""));
    let message = in_sql_terms(without_plan(&message));
    match root {
        DataFusionError::Internal(_) => format!("this statement cannot be run: {message}"),
        DataFusionError::NotImplemented(_) if !message.contains("upport") => {
            format!("not supported: {message}")
        }
        _ => message,
    }
}

fn of_syntax(error: &ParserError) -> String {
    match error {
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            format!("syntax error: {message}")
        }
        ParserError::RecursionLimitExceeded => "the SQL is nested too deeply".into(),
    }
}

/// A call that fits no signature is reported with each attempt, and then with all the signatures.
fn of_misfit_call(message: &str) -> Option<String> {
    let (reason, rest) =
        message.split_once(". No function matches the given name and argument types '")?;
    let (call, _) = rest.split_once("'. You might need")?;
    let reason = reason.rsplit_once("coercion failed with: ").map_or(reason, |(_, last)| last);
    let is_about_attempts =
        ["signature", "Internal error", "coerced type"].iter().any(|it| reason.contains(it));
    let reason = reason.split(" (DataType: ").next().filter(|_| !is_about_attempts);
    Some(match reason {
        Some(reason) => format!("{call} is not a valid call: {reason}"),
        None => format!("{call} is not a valid call; its arguments may need a CAST"),
    })
}

/// `message` up to any plan that it prints.
fn without_plan(message: &str) -> &str {
    const SIGNS: [&str; 6] = [
        "Exec: ",
        "TableScan: ",
        "Projection: ",
        "EmptyRelation: ",
        "Aggregate: groupBy",
        "Plan: [",
    ];
    let Some(sign) = SIGNS.iter().filter_map(|sign| message.find(sign)).min() else {
        return message;
    };
    match message[..sign].split(['\n', ':']).next().filter(|head| head.contains(' ')) {
        Some(head) => head,
        None => "no valid plan was found for this statement",
    }
}
