//! `COPY table FROM 'file'`, and the options of PostgreSQL and DuckDB, which DataFusion's parser lacks.

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::{CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{Ident, ObjectName, Value};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{Dialect, is_code};
use crate::exprs::syntax::{is_word, normalized};

pub(crate) struct CopyFrom {
    pub table: ObjectName,
    pub columns: Vec<Ident>,
    pub path: String,
    pub options: CopyOptions,
}

#[derive(Default)]
pub(crate) struct CopyOptions {
    /// In place of what the path's extension says.
    pub format: Option<String>,
    partitioned_by: Vec<String>,
    /// Each name in lower case, and its value as text.
    pub others: Vec<(String, String)>,
}

impl CopyFrom {
    /// `None` for any other statement.
    pub fn parse(tokens: &[TokenWithSpan]) -> Result<Option<Self>> {
        let [first, rest @ ..] = tokens else { return Ok(None) };
        if !is_word(first, "copy") {
            return Ok(None);
        }
        let dialect = Dialect::default();
        let mut parser = Parser::new(&dialect).with_tokens_with_locations(rest.to_vec());
        let head = parser.maybe_parse(|parser| {
            let table = parser.parse_object_name(false)?;
            let columns = parser.parse_parenthesized_column_list(IsOptional::Optional, false)?;
            parser.expect_keyword_is(Keyword::FROM).map(|()| (table, columns))
        })?;
        let Some((table, columns)) = head else { return Ok(None) };
        let Token::SingleQuotedString(path) = parser.next_token().token else {
            return plan_err!("COPY … FROM takes the path of a file, in single quotes");
        };
        Ok(Some(Self { table, columns, path, options: CopyOptions::parse(&mut parser)? }))
    }
}

impl CopyOptions {
    /// Takes them from the end of a `COPY … TO 'file'`.
    pub fn take_from(tokens: &mut Vec<TokenWithSpan>) -> Result<Self> {
        let words = Vec::from_iter(tokens.iter().enumerate().filter(|(_, it)| is_code(it)));
        let starts_options = |it: &TokenWithSpan| {
            it.token == Token::LParen
                || ["with", "csv", "header", "delimiter"].iter().any(|word| is_word(it, word))
        };
        let start = words.windows(3).rev().find_map(|three| match three {
            [(_, to), (_, path), (at, next)]
                if is_word(to, "to") && matches!(path.token, Token::SingleQuotedString(_)) =>
            {
                Some(starts_options(next).then_some(*at))
            }
            _ => None,
        });
        match start.flatten().filter(|_| words.iter().take(3).any(|(_, it)| is_word(it, "copy"))) {
            Some(start) => {
                let (dialect, own) = (Dialect::default(), tokens.split_off(start));
                Self::parse(&mut Parser::new(&dialect).with_tokens_with_locations(own))
            }
            None => Ok(Self::default()),
        }
    }

    /// `[WITH] [(] name [value], … [)]`, up to the end. A name alone is true.
    fn parse(parser: &mut Parser) -> Result<Self> {
        let mut options = Self::default();
        let _ = parser.parse_keyword(Keyword::WITH);
        let is_bracketed = parser.consume_token(&Token::LParen);
        while let Token::Word(option) = parser.peek_token().token {
            parser.advance_token();
            let _ = parser.consume_token(&Token::Eq);
            match &*option.value.to_lowercase() {
                "csv" => options.format = Some("csv".into()),
                "format" => options.format = Some(parser.parse_identifier()?.value.to_lowercase()),
                "partition_by" => {
                    let is_list = parser.peek_token().token == Token::LParen;
                    let columns = match is_list {
                        true => {
                            parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?
                        }
                        false => vec![parser.parse_identifier()?],
                    };
                    options.partitioned_by = columns.iter().map(normalized).collect();
                }
                name => options.others.push((name.into(), value(parser, is_bracketed))),
            }
            let _ = parser.consume_token(&Token::Comma);
        }
        if is_bracketed {
            parser.expect_token(&Token::RParen)?;
        }
        parser.expect_token(&Token::EOF)?;
        Ok(options)
    }

    /// Gives them to the COPY in `statement`, by DataFusion's names.
    pub fn add_to(self, statement: &mut Statement) -> Result<()> {
        match statement {
            Statement::Explain(explain) => self.add_to(&mut explain.statement),
            Statement::CopyTo(copy) => self.add_to_copy(copy),
            _ => Ok(()),
        }
    }

    fn add_to_copy(self, copy: &mut CopyToStatement) -> Result<()> {
        copy.stored_as = self.format.map(|it| it.to_uppercase()).or(copy.stored_as.take());
        copy.partitioned_by.extend(self.partitioned_by);
        let is_parquet = match &copy.stored_as {
            Some(format) => format == "PARQUET",
            None => copy.target.to_lowercase().ends_with(".parquet"),
        };
        for (name, value) in self.others {
            let (key, value) = match (&*name, &*value.to_lowercase()) {
                ("header", "on" | "1") => ("has_header", "true".into()),
                ("header", "off" | "0") => ("has_header", "false".into()),
                ("header", flag) => ("has_header", flag.into()),
                ("delimiter" | "delim" | "sep", "\\t") => ("delimiter", "\t".into()),
                ("delimiter" | "delim" | "sep", _) => ("delimiter", value),
                ("quote", _) => ("quote", value),
                ("null" | "nullstr", _) => ("null_value", value),
                ("dateformat", _) => ("date_format", value),
                ("timestampformat", _) => ("timestamp_format", value),
                ("row_group_size", _) => ("max_row_group_size", value),
                ("compression" | "codec", "none") => ("compression", "uncompressed".into()),
                // DataFusion wants a level with these.
                ("compression" | "codec", codec @ ("zstd" | "gzip" | "brotli")) if is_parquet => {
                    ("compression", format!("{codec}(3)"))
                }
                ("compression" | "codec", codec) => ("compression", codec.into()),
                _ => {
                    return plan_err!(
                        "COPY … TO has no option {}; it has FORMAT, HEADER, DELIMITER, QUOTE, NULL, \
                         DATEFORMAT, TIMESTAMPFORMAT, COMPRESSION, ROW_GROUP_SIZE and PARTITION_BY",
                        name.to_uppercase()
                    );
                }
            };
            copy.options.push((format!("format.{key}"), Value::SingleQuotedString(value)));
        }
        Ok(())
    }
}

/// Without brackets and commas, most words start the next option.
fn value(parser: &mut Parser, is_bracketed: bool) -> String {
    let next = parser.peek_token();
    let is_flag = ["true", "false", "on", "off"].iter().any(|word| is_word(&next, word));
    let text = match next.token {
        Token::SingleQuotedString(text)
        | Token::EscapedStringLiteral(text)
        | Token::Number(text, _) => text,
        Token::Word(word) if is_bracketed || is_flag => word.value,
        _ => return "true".into(),
    };
    parser.advance_token();
    text
}
