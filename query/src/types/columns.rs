use std::collections::HashSet;

use datafusion::arrow::datatypes::Fields;
use datafusion::common::{Result, plan_err};

pub(crate) fn refuse_repeated_columns(fields: &Fields) -> Result<()> {
    let mut names = HashSet::new();
    match fields.iter().find(|field| !names.insert(field.name())) {
        Some(field) => {
            plan_err!("two columns would be called {:?}; give one an alias", field.name())
        }
        None => Ok(()),
    }
}
