//! Teaches a DataFusion session all that gemmdb adds to it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::optimizer::{Analyzer, AnalyzerRule};
use datafusion::prelude::SessionContext;

use crate::compat;
use crate::functions::{self, aggregates};
use crate::learning::GradientPlanner;
use crate::operators::{KeepFewRowsTogether, Supervise};
use crate::planner::subqueries::{REPLACED_RULES, UnnestSubqueries};
use crate::planner::{
    BindParameters, JoinByIntegers, LookUpJoins, PruneSpools, ResolveCalls, SYSTEM_SCHEMA,
    TableFunctionPlanner, TensorOperators, UseKeys, bind,
};
use crate::runtime::{Engine, Settings};
use crate::sources::{files, system_schema};
use crate::sql::{self, TypeNames};

/// Adds gemmdb's types, functions, settings, lowering rules and system tables to `context`.
///
/// They take the place of its type planner and its query planner.
pub fn extend(context: &SessionContext, engine: &Arc<Engine>) -> Result<()> {
    let state = context.state();
    let session_id = state.session_id().to_owned();
    let default_catalog = context.catalog(&state.config_options().catalog.default_catalog);
    let config = state.config().clone().with_option_extension(Settings::new(engine.clone()));
    let config = config.with_extension(engine.cache_closer());
    let our_planner: Arc<dyn ExprPlanner> = Arc::new(TensorOperators);
    let expr_planners = [&[our_planner], state.expr_planners()].concat();
    let our_rules: [Arc<dyn AnalyzerRule + Send + Sync>; _] = [
        Arc::new(sql::limits::PlanLimits),
        Arc::new(sql::ListsStayLists),
        Arc::new(UnnestSubqueries),
        Arc::new(ResolveCalls),
        Arc::new(compat::values::FixRoundedTypes),
    ];
    let analyzer = Analyzer {
        rules: [&our_rules[..], &state.analyzer().rules].concat(),
        ..state.analyzer().clone()
    };
    let mut optimizers = state.optimizers().to_vec();
    optimizers.retain(|rule| !REPLACED_RULES.contains(&rule.name()));
    optimizers.insert(0, Arc::new(BindParameters));
    optimizers.push(Arc::new(UseKeys));
    optimizers.push(Arc::new(PruneSpools));

    let mut physical_rules = state.physical_optimizers().to_vec();
    physical_rules.insert(0, Arc::new(LookUpJoins));
    // The other joins choose their sides first, by DataFusion's estimates for all.
    let chosen = physical_rules
        .iter()
        .position(|rule| rule.name() == "join_selection")
        .map_or(0, |at| at + 1);
    physical_rules.insert(chosen, Arc::new(JoinByIntegers));

    let mut builder = SessionStateBuilder::new_from_existing(state)
        .with_session_id(session_id)
        .with_config(config.with_create_default_catalog_and_schema(false))
        .with_expr_planners(expr_planners)
        .with_optimizer_rules(optimizers)
        .with_physical_optimizer_rules(physical_rules)
        .with_type_planner(Arc::new(TypeNames))
        .with_physical_optimizer_rule(Arc::new(files::UseTextSinks))
        .with_physical_optimizer_rule(Arc::new(KeepFewRowsTogether))
        .with_physical_optimizer_rule(Arc::new(Supervise(engine.memory.clone())))
        .with_query_planner(Arc::new(GradientPlanner));
    *builder.analyzer() = Some(analyzer);
    *context.state_ref().write() = builder.build();

    let functions = functions::all(engine, context.state_ref().read().scalar_functions());
    functions.into_iter().for_each(|function| context.register_udf(function));
    context.register_udwf(functions::GroupSoftmax::new().into());
    context.register_relation_planner(Arc::new(TableFunctionPlanner))?;
    aggregates::all(engine).for_each(|aggregate| context.register_udaf(aggregate));
    for reader in files::READERS {
        context.register_udtf(reader.0, Arc::new(reader));
    }
    if let Some(catalog) = default_catalog {
        catalog.register_schema(SYSTEM_SCHEMA, Arc::new(system_schema(engine)?))?;
    }
    sql::install(context)?;
    bind::install(context)?;
    compat::install(context)
}
