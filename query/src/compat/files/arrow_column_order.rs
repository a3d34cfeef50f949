//! DataFusion merges the schemas of Arrow files by name, but reads their columns by position.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/datasource-arrow/src/source.rs>

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::object_store::{ObjectMeta, ObjectStore};

use super::name_of;
use super::padded_arrow_objects::Arrow;

pub(super) async fn check(
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    files: &[ObjectMeta],
) -> Result<()> {
    let [first, _, ..] = files else { return Ok(()) };
    let mut expected = None;
    for file in files {
        let schema = Arrow.infer_schema(session, store, std::slice::from_ref(file)).await?;
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        if *expected.get_or_insert_with(|| names.clone()) != names {
            let (first, file) = (name_of(first), name_of(file));
            return exec_err!("{first} and {file} must have the same columns, in the same order");
        }
    }
    Ok(())
}
