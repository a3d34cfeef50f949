//! What the calling program lends to a session: functions, and its variables as tables.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::FunctionRegistry;

use super::Session;
use crate::functions::{ForeignFunction, FunctionDefinition};
use crate::planner::TableFinder;
use crate::sql::{Source, type_called};

impl Session {
    /// This session, in the same transaction, which asks `finder` for each table that it lacks.
    pub fn finding_tables(&self, finder: TableFinder) -> Self {
        Self { finder: Some(finder), ..self.until(self.cancel.clone()) }
    }

    /// This session for one statement. DataFusion also looks up names that the statement does not
    /// read, such as that of a new table, and it forgets how they were written.
    pub(super) fn for_statement(&self, source: &Source) -> Self {
        let only_what_is_read = |finder: TableFinder| -> TableFinder {
            let read = source.names_read();
            Arc::new(move |name| {
                let written = read.iter().find(|it| {
                    it.value == name
                        || it.quote_style.is_none() && it.value.eq_ignore_ascii_case(name)
                });
                written.map_or(Ok(None), |it| finder(&it.value))
            })
        };
        Self {
            finder: self.finder.clone().map(only_what_is_read),
            ..self.until(self.cancel.clone())
        }
    }

    /// Adds a function, in place of any that was added by that name before.
    pub fn create_function(&self, definition: FunctionDefinition) -> Result<()> {
        let (state, name) = (self.shared.context.state(), definition.name.to_ascii_lowercase());
        let is_built_in = state.udf(&name).is_ok_and(|it| !it.inner().is::<ForeignFunction>())
            || state.udaf(&name).is_ok()
            || state.udwf(&name).is_ok()
            || state.higher_order_function(&name).is_ok();
        if is_built_in {
            return plan_err!("{name} is a function of gemmdb; choose another name");
        }
        let function = ForeignFunction::new(definition, |name| type_called(&state, name))?;
        self.change_functions(|functions| {
            functions.register_udf(Arc::new(function.into())).map(drop)
        })
    }

    /// Undoes [`create_function`](Self::create_function).
    pub fn remove_function(&self, name: &str) -> Result<()> {
        let name = name.to_ascii_lowercase();
        self.change_functions(|functions| match functions.udf(&name) {
            Ok(it) if it.inner().is::<ForeignFunction>() => {
                functions.deregister_udf(&name).map(drop)
            }
            _ => plan_err!("no function has been created as {name}"),
        })
    }

    fn change_functions(
        &self,
        change: impl FnOnce(&mut dyn FunctionRegistry) -> Result<()>,
    ) -> Result<()> {
        let state = self.shared.context.state_ref();
        let mut state = state.write();
        // This copies the options that kept plans hold, and so outdates those.
        state.config_mut().options_mut();
        change(&mut *state)
    }
}
