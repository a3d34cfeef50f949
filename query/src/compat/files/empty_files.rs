//! DataFusion passes over files of no bytes. No Parquet or Arrow file is that short, so one that a
//! crashed writer left would be read as no rows.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/catalog-listing/src/helpers.rs>

use datafusion::common::{Result, exec_err};
use datafusion::object_store::ObjectMeta;

use super::name_of;

pub(super) fn refuse(file: &ObjectMeta) -> Result<()> {
    if file.size == 0 { exec_err!("the file {} is empty", name_of(file)) } else { Ok(()) }
}
