//! SET and RESET.

use datafusion::common::config::{ConfigOptions, ExtensionOptions};
use datafusion::logical_expr::{self, ResetVariable, SetVariable};

use crate::runtime::{Engine, Settings};

/// `statement` as DataFusion can run it. `first` are the settings that the session started with.
pub(super) fn for_datafusion(
    statement: logical_expr::Statement,
    first: &ConfigOptions,
) -> logical_expr::Statement {
    with_set_for_reset(with_our_name(statement), first)
}

/// Setting DataFusion's own memory limit would give its operators a pool apart from ours.
/// DuckDB has the other two without a prefix.
fn with_our_name(mut statement: logical_expr::Statement) -> logical_expr::Statement {
    if let logical_expr::Statement::SetVariable(SetVariable { variable, .. })
    | logical_expr::Statement::ResetVariable(ResetVariable { variable }) = &mut statement
    {
        match &**variable {
            "datafusion.runtime.memory_limit" | "memory_limit" => {
                *variable = "compute.memory_limit".into()
            }
            "threads" => *variable = "compute.threads".into(),
            _ => {}
        }
    }
    statement
}

/// DataFusion can RESET only its own settings, and only to its own defaults.
fn with_set_for_reset(
    statement: logical_expr::Statement,
    first: &ConfigOptions,
) -> logical_expr::Statement {
    let first_value = |name: &str| {
        // Some of gemmdb's settings live in the engine, so `first` would show their present values.
        let ours = Settings::new(Engine::new(Default::default(), Default::default())).entries();
        ours.into_iter().chain(first.entries()).find(|it| it.key == name)?.value
    };
    if let logical_expr::Statement::ResetVariable(reset) = &statement
        && let Some(value) = first_value(&reset.variable)
    {
        return logical_expr::Statement::SetVariable(SetVariable {
            variable: reset.variable.clone(),
            value,
        });
    }
    statement
}
