//! A COPY into a folder adds to the files that are there, and writes a NULL partition value as `''`.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/datasource/src/write/demux.rs>

use std::path::Path;
use std::sync::Arc;

use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::dml::CopyTo;

use crate::exprs::build::{Build, named};
use crate::exprs::ensure::ensure;

pub(crate) fn guard(copy: &mut CopyTo) -> Result<()> {
    let folder = &copy.output_url;
    if Path::new(folder).read_dir().is_ok_and(|mut files| files.next().is_some()) {
        return plan_err!(
            "the folder {folder} is not empty, and COPY would add to its rows; \
             name a new folder, or a file in this one"
        );
    }
    let checked = |column: Column| {
        let value = Expr::Column(column.clone());
        if !copy.partition_by.contains(&column.name) {
            return value;
        }
        let message =
            format!("the partition column {} holds a NULL, which no folder can name", column.name);
        named(ensure(value.clone(), value.is_not_null(), message), &column)
    };
    let columns = copy.input.columns().into_iter().map(checked).collect();
    copy.input = Arc::new(copy.input.as_ref().clone().project(columns)?);
    Ok(())
}
