//! `COPY table FROM 'file'`, which DataFusion's parser lacks.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Dialect;
use crate::exprs::syntax::is_word;

pub(crate) struct CopyFrom {
    pub table: ObjectName,
    pub columns: Vec<Ident>,
    pub path: String,
    /// In place of what the path's extension says.
    pub format: Option<String>,
    /// Settings of `files`, for this statement alone.
    pub settings: Vec<(&'static str, String)>,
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
        let mut copy = Self { table, columns, path, format: None, settings: Vec::new() };
        let _ = parser.parse_keyword(Keyword::WITH);
        let is_bracketed = parser.consume_token(&Token::LParen);
        while let Token::Word(option) = parser.peek_token().token {
            parser.advance_token();
            copy.read_option(&option.value.to_uppercase(), &mut parser)?;
            let _ = parser.consume_token(&Token::Comma);
        }
        if is_bracketed {
            parser.expect_token(&Token::RParen)?;
        }
        parser.expect_token(&Token::EOF)?;
        Ok(Some(copy))
    }

    fn read_option(&mut self, option: &str, parser: &mut Parser) -> Result<()> {
        let _ = parser.consume_token(&Token::Eq);
        let setting = match option {
            "CSV" | "FORMAT" => {
                let format =
                    if option == "CSV" { option.into() } else { parser.parse_identifier()?.value };
                self.format = Some(format.to_lowercase());
                return Ok(());
            }
            "HEADER" => {
                let is_off = match parser.peek_token().to_string().to_lowercase().trim_matches('\'')
                {
                    "true" | "on" | "1" => Some(false),
                    "false" | "off" | "0" => Some(true),
                    _ => None,
                };
                is_off.inspect(|_| parser.advance_token());
                self.settings.push(("header", (is_off != Some(true)).to_string()));
                return Ok(());
            }
            "DELIMITER" | "DELIM" | "SEP" => "separator",
            "DECIMAL_SEPARATOR" => "decimal_mark",
            _ => {
                return plan_err!(
                    "COPY … FROM has no option {option}; it has FORMAT, HEADER, DELIMITER and DECIMAL_SEPARATOR"
                );
            }
        };
        let value = parser.parse_literal_string()?;
        self.settings
            .push((setting, if ["\t", "\\t"].contains(&&*value) { "tab".into() } else { value }));
        Ok(())
    }
}
