//! CSV files, JSON files or edge lists as one table.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::chunks::{Chunk, Chunks};
use super::listing::Listed;
use super::widen::widen;
use super::{Options, fault, text_scan};

pub(super) const MOST_COLUMNS: usize = 16_384;

/// Turns the raw cells of one column into its type.
pub(super) type Conversion = Box<dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync>;

/// A file that has been read through once, for its columns and their types.
pub(super) trait TextFile: Debug + Send + Sync {
    /// A heading may be empty. A column without a value has the type `Null`.
    fn columns(&self) -> Vec<Field>;

    /// Whether its columns stand in an order, which keys do not.
    fn has_order(&self) -> bool;

    /// Fails if it is in doubt which rows are data when `all` columns have those types.
    fn chunks(&self, all: &[Wanted]) -> Result<Chunks>;

    /// Batches of up to `rows` that are made by [`raw_batch`].
    fn raw_batches(
        &self,
        chunk: &Chunk,
        wanted: &[Wanted],
        rows: usize,
    ) -> Result<Vec<RecordBatch>>;

    fn conversion(&self, wanted: &Wanted) -> Result<Conversion>;
}

/// A column of a file, and the type that it will have.
pub(super) type Wanted = (usize, DataType);

/// The raw cells of some columns, and last the line on which each row starts.
pub(super) fn raw_batch(cells: Vec<ArrayRef>, lines: Vec<u64>) -> Result<RecordBatch> {
    let columns = cells.into_iter().chain([Arc::new(UInt64Array::from(lines)) as _]);
    Ok(RecordBatch::try_from_iter(columns.map(|column| ("", column)))?)
}

/// Where the values of one of the table's columns are, for one file.
#[derive(Debug, Clone)]
pub(super) enum Origin {
    Column(usize),
    Constant(Option<String>),
}

#[derive(Debug)]
pub(super) struct Part {
    pub path: Arc<Path>,
    pub file: Arc<dyn TextFile>,
    /// By the table's columns. Those past its end are NULL.
    pub origins: Vec<Origin>,
}

#[derive(Debug, Clone)]
pub(super) struct TextTable {
    pub parts: Arc<[Part]>,
    pub schema: SchemaRef,
    pub skips_bad_rows: bool,
    /// What takes an INSERT, if this is an external table.
    pub writer: Option<Arc<dyn TableProvider>>,
}

impl TextTable {
    /// Columns are matched by their headings, in any letter case and order.
    pub fn new(
        files: Vec<(Listed, Arc<dyn TextFile>)>,
        options: &Options,
        keeps_case: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut columns = Columns::default();
        for name in options.names.iter().filter(|_| options.names_all) {
            columns.place(&Field::new(name, DataType::Null, true));
        }
        let mut parts = Vec::<Part>::new();
        let mut constants = Vec::new();
        for (listed, file) in files {
            let own = named(&*file, options).map_err(|it| fault(&listed.path, it.message()))?;
            let (before, mut origins) = (columns.fields.len(), Vec::new());
            let is_read = |it: &&Field| !options.names_all || columns.find(it.name()).is_some();
            let read = Vec::from_iter(own.iter().enumerate().filter(|(_, it)| is_read(it)));
            for (position, field) in read {
                let place = columns.place_beside(field, &own);
                set(&mut origins, place, Origin::Column(position));
            }
            if let Some(first) = parts.first()
                && file.has_order()
                && !options.unites_by_name
                && (own.len() != before || columns.fields.len() != before)
            {
                return plan_err!(
                    "{} and {} have different columns; to fill the gaps with NULL, \
                     write read_csv(…, union_by_name = true)",
                    first.path.display(),
                    listed.path.display()
                );
            }
            constants.push(listed.constants(options));
            parts.push(Part { path: listed.path.into(), file, origins });
        }
        for (part, constants) in parts.iter_mut().zip(constants) {
            for (name, value) in constants {
                let place = columns.place(&Field::new(name, DataType::Null, true));
                if !matches!(part.origins.get(place), Some(Origin::Column(_))) {
                    set(&mut part.origins, place, Origin::Constant(Some(value)));
                }
            }
        }
        if columns.fields.len() > MOST_COLUMNS {
            return plan_err!("the files have more than {MOST_COLUMNS} columns");
        }
        let schema = Arc::new(columns.into_schema(options, keeps_case)?);
        Ok(Self {
            parts: parts.into(),
            schema,
            skips_bad_rows: options.skips_bad_rows,
            writer: None,
        })
    }

    /// This table, with some columns read straight into the types of the fields that they will fill.
    pub fn read_as(&self, targets: impl Fn(&str) -> Option<FieldRef>) -> Self {
        let field = |own: &FieldRef| match targets(own.name()) {
            Some(target) => {
                Field::new(own.name(), target.data_type().clone(), target.is_nullable()).into()
            }
            None => own.clone(),
        };
        let fields: Vec<_> = self.schema.fields().iter().map(field).collect();
        Self { schema: Arc::new(Schema::new(fields)), ..self.clone() }
    }
}

fn set(origins: &mut Vec<Origin>, place: usize, origin: Origin) {
    origins.resize(origins.len().max(place + 1), Origin::Constant(None));
    origins[place] = origin;
}

/// The columns of `file`, each with a name of its own.
fn named(file: &dyn TextFile, options: &Options) -> Result<Vec<Field>> {
    let (own, given) = (file.columns(), &options.names);
    let given = if file.has_order() { &given[..] } else { &[] };
    if given.len() > own.len() || options.names_all && !given.is_empty() && given.len() < own.len()
    {
        return plan_err!("it has {} columns, but {} are named", own.len(), given.len());
    }
    // A header with the very same names may have them in another order.
    let headings = HashSet::<_>::from_iter(own.iter().map(|it| it.name().to_lowercase()));
    let is_reordered =
        options.names_all && headings == given.iter().map(|it| it.to_lowercase()).collect();
    let mut taken = HashSet::new();
    let name = |(position, field): (usize, Field)| {
        let mut name = match given.get(position).filter(|_| !is_reordered) {
            Some(name) => name.clone(),
            None if field.name().is_empty() => format!("column_{}", position + 1),
            None => field.name().clone(),
        };
        while !taken.insert(name.clone()) {
            name = format!("{name}_{}", position + 1);
        }
        field.with_name(name)
    };
    Ok(own.into_iter().enumerate().map(name).collect())
}

/// The table's columns, as the files add to them.
#[derive(Default)]
struct Columns {
    fields: Vec<Field>,
    /// By their names in lower case.
    places: HashMap<String, Vec<usize>>,
}

impl Columns {
    fn find(&self, name: &str) -> Option<usize> {
        let alike = self.places.get(&name.to_lowercase())?;
        alike.iter().find(|&&at| self.fields[at].name() == name).or(alike.first()).copied()
    }

    fn place(&mut self, field: &Field) -> usize {
        self.place_beside(field, &[])
    }

    /// `a` and `A` are two columns if one file has them as `siblings`.
    fn place_beside(&mut self, field: &Field, siblings: &[Field]) -> usize {
        let is_free = |&at: &usize| {
            let name = self.fields[at].name();
            name == field.name() || siblings.iter().all(|it| it.name() != name)
        };
        let Some(at) = self.find(field.name()).filter(is_free) else {
            self.places.entry(field.name().to_lowercase()).or_default().push(self.fields.len());
            self.fields.push(field.clone());
            return self.fields.len() - 1;
        };
        let data_type = widen(self.fields[at].data_type(), field.data_type());
        self.fields[at].set_data_type(data_type);
        at
    }

    /// A heading that SQL could write without quotes goes to lower case, as it would there.
    fn into_schema(
        mut self,
        options: &Options,
        keeps_case: impl Fn(&str) -> bool,
    ) -> Result<Schema> {
        for field in &mut self.fields {
            if options.is_all_text || field.data_type().is_null() {
                field.set_data_type(DataType::Utf8);
            }
            field.set_nullable(field.is_nullable() || options.unites_by_name);
        }
        for (position, (name, data_type)) in options.types.iter().enumerate() {
            let place = name.as_ref().map_or(Some(position), |name| self.find(name));
            let field = place.and_then(|at| self.fields.get_mut(at)).ok_or_else(|| {
                let column = name.clone().unwrap_or_else(|| (position + 1).to_string());
                plan_datafusion_err!("a type is given for the column {column}, which no file has")
            });
            field?.set_data_type(data_type.clone());
        }
        let folded = |field: Field| {
            let name = field.name();
            let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            let is_alone = self.places.get(&name.to_lowercase()).is_some_and(|it| it.len() == 1);
            match is_plain && is_alone && !keeps_case(name) {
                true => field.clone().with_name(name.to_ascii_lowercase()),
                false => field,
            }
        };
        Ok(Schema::new(Vec::from_iter(self.fields.into_iter().map(folded))))
    }
}

#[async_trait]
impl TableProvider for TextTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.writer.as_ref()?.get_column_default(column)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        text_scan::plan(self, session.config(), projection, limit)
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        rows: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match &self.writer {
            Some(writer) => writer.insert_into(session, rows, operation).await,
            None => plan_err!("a file cannot be inserted into; write one with COPY"),
        }
    }
}
