//! Parquet and Arrow files, which DataFusion reads.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, internal_datafusion_err, plan_err};
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use object_store::ObjectStoreExt;

use super::listing::{Listed, is_one_file, url_for};
use super::{Format, Options, fault, message_of};
use crate::compat::files::{guarded_opening, refuse_damage, sources};

type Table = Arc<dyn TableProvider>;

/// The `files` that `names` mean.
pub(super) async fn open(
    state: &SessionState,
    names: &[String],
    files: &[Listed],
    format: Format,
    options: &Options,
) -> Result<Table> {
    let has_partitions =
        !options.ignores_partitions && files.iter().any(|it| !it.partitions.is_empty());
    // DataFusion would read a file once, however often it is named.
    let has_repeats = files.iter().map(|it| &it.path).collect::<HashSet<_>>().len() < files.len();
    if !options.adds_filename
        && !options.unites_by_name
        && !has_repeats
        && (names.len() == 1 || !has_partitions)
    {
        return together(state, names, format, has_partitions).await;
    }
    let mut plans = Vec::new();
    for file in files {
        let table = together(state, &[file.path.display().to_string()], format, false).await?;
        let scan = LogicalPlanBuilder::scan("file", provider_as_source(table), None)?;
        let own = scan.schema().clone();
        let added = file.constants(options).into_iter();
        let added = added.filter(|(name, _)| !own.has_column_with_unqualified_name(name));
        let columns = own.columns().into_iter().map(Expr::Column);
        plans.push(scan.project(columns.chain(added.map(|(name, it)| lit(it).alias(name))))?);
    }
    // Pair by pair, so that the plan of many files stays shallow.
    while plans.len() > 1 {
        let unite = |pair: &[LogicalPlanBuilder]| match pair {
            [first, second] => first.clone().union_by_name(second.plan().clone()),
            _ => Ok(pair[0].clone()),
        };
        plans = plans.chunks(2).map(unite).collect::<Result<_>>()?;
    }
    let plan = plans.pop().ok_or_else(|| internal_datafusion_err!("there are no files"))?;
    Ok(Arc::new(ViewTable::new(plan.build()?, None)))
}

async fn together(
    state: &SessionState,
    names: &[String],
    format: Format,
    has_partitions: bool,
) -> Result<Table> {
    let extension = if format == Format::Arrow { "arrow" } else { "parquet" };
    let table = async {
        let mut urls = Vec::new();
        for name in names {
            let Some(url) = url_for(name)? else { continue };
            // DataFusion would take a missing object for an empty folder.
            if is_one_file(name) {
                state.runtime_env().object_store(&url)?.head(url.prefix()).await?;
            }
            urls.extend(sources(state, url).await?);
        }
        if urls.iter().any(|url| url.object_store() != urls[0].object_store()) {
            return plan_err!("the files of one call must lie on one disk, bucket or server");
        }
        for url in &urls {
            refuse_damage(state, url, extension).await?;
        }
        let factory = state.get_file_format_factory(extension);
        let factory =
            factory.ok_or_else(|| internal_datafusion_err!("{extension} is not known"))?;
        let options = ListingOptions::new(factory.create(state, &HashMap::new())?);
        let mut config = ListingTableConfig::new_with_multi_paths(urls.clone())
            .with_listing_options(options.clone().with_file_extension(""));
        if has_partitions {
            config = config.infer_partitions_from_path(state).await?;
        }
        // DataFusion would take the columns of the first path for those of all.
        let mut schemas = Vec::new();
        for url in &urls {
            let schema = options.clone().with_file_extension("").infer_schema(state, url).await?;
            schemas.push(Arc::unwrap_or_clone(schema));
        }
        let schema = Schema::try_merge(schemas)?;
        let is_several = urls.len() > 1;
        let fields = schema
            .fields()
            .iter()
            .map(|it| it.as_ref().clone().with_nullable(it.is_nullable() || is_several));
        let schema = Schema::new_with_metadata(Vec::from_iter(fields), schema.metadata().clone());
        ListingTable::try_new(config.with_schema(Arc::new(schema)))
    };
    let table = guarded_opening("it", table).await;
    Ok(Arc::new(table.map_err(|cause| fault(Path::new(&names.join(" or ")), message_of(&cause)))?))
}
