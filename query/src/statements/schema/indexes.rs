//! CREATE INDEX and DROP INDEX.

use compute_bridge::InvertedLists;
use core_db::{Index, IndexDefinition, Method, Name, Table};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr};

use crate::indexes::{Builder, ivf, text};
use crate::planner::Names;
use crate::runtime::Settings;
use crate::sql::refuse_clauses;
use crate::statements::{WriteContext, columns};
use crate::types::tensor::sql_name;

const FORMS: &str = "write USING ivf (vector) or USING text (column); a PRIMARY KEY or a UNIQUE key has its own index";

impl WriteContext<'_> {
    pub(in crate::statements) fn create_index(&mut self, index: ast::CreateIndex) -> Result<()> {
        let ast::CreateIndex {
            name,
            table_name,
            using,
            columns,
            unique,
            concurrently,
            if_not_exists,
            include,
            nulls_distinct,
            with,
            predicate,
            index_options,
            alter_options,
        } = index;
        let Some(using) = using.filter(|_| !unique).map(|it| it.to_string().to_lowercase()) else {
            return plan_err!("in CREATE INDEX, {FORMS}");
        };
        if !["ivf", "text"].contains(&&*using) {
            return plan_err!("there is no index USING {using}; {FORMS}");
        }
        refuse_clauses(
            "CREATE INDEX",
            &[
                (concurrently, "CONCURRENTLY"),
                (!include.is_empty(), "INCLUDE"),
                (nulls_distinct.is_some(), "NULLS DISTINCT"),
                (predicate.is_some(), "WHERE"),
                (!index_options.is_empty() || !alter_options.is_empty(), "options outside WITH"),
            ],
        )?;
        let column = match &columns[..] {
            [only]
                if let Expr::Identifier(column) = &only.column.expr
                    && only.to_string() == column.to_string() =>
            {
                self.state.identifier(column)
            }
            _ => {
                return plan_err!(
                    "an index takes the name of one column, and its options as in WITH (metric = 'cosine')"
                );
            }
        };
        let owner = self.state.table_name(&table_name)?;
        let mut table = Table::clone(&*self.table(&owner)?);
        let name = match name.as_ref().map(|it| &it.0[..]) {
            None => {
                let stem = format!("{}_{column}_index", owner.last());
                let mut names =
                    [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}{number}")));
                names
                    .find(|name| {
                        self.snapshot.table_with_index(&owner.parent().child(name)).is_none()
                    })
                    .unwrap_or_default()
            }
            Some([name]) if let Some(name) = name.as_ident() => self.state.identifier(name),
            Some(_) => {
                return plan_err!(
                    "an index lies in the schema of its table, so its name has one part"
                );
            }
        };
        match self.snapshot.table_with_index(&owner.parent().child(&name)) {
            Some(_) if if_not_exists => return Ok(()),
            Some(other) => return plan_err!("the table {other} has an index {name:?} already"),
            None => {}
        }
        let column = columns::position(table.columns(), &column)?;
        let method = method(&using, &with, table.schema().field(column))?;
        table.indexes.push(Index::new(
            IndexDefinition { name, column, method, trained_rows: 0, changed_rows: 0 },
            None,
        ));
        self.put_indexed(owner, table, &|_| 0)
    }

    pub(super) fn drop_index(&mut self, name: Name, if_exists: bool) -> Result<()> {
        let Some(owner) = self.snapshot.table_with_index(&name).cloned() else {
            return if if_exists { Ok(()) } else { plan_err!("index {name} does not exist") };
        };
        let mut table = Table::clone(&*self.table(&owner)?);
        table.indexes.retain(|index| index.definition.name != name.last());
        self.snapshot.put_table(owner, table);
        Ok(())
    }

    /// Puts `table` in the snapshot, once its indexes have caught up with the `changed_rows` of their columns.
    pub(in crate::statements) fn put_indexed(
        &mut self,
        name: Name,
        table: Table,
        changed_rows: &dyn Fn(usize) -> usize,
    ) -> Result<()> {
        let (kernels, store) =
            (Settings::kernels(self.state.config_options()), self.store_for(&table));
        let table = Builder { engine: &self.engine, kernels: &kernels, store: &store }
            .update(table, changed_rows)?;
        self.snapshot.put_table(name, table);
        Ok(())
    }
}

fn method(kind: &str, options: &[Expr], column: &Field) -> Result<Method> {
    let is_vector =
        |item: &DataType, size| item.is_floating() && (1..=InvertedLists::WIDEST).contains(&size);
    let (mut method, known) = match (kind, column.data_type()) {
        ("ivf", DataType::FixedSizeList(item, size))
            if is_vector(item.data_type(), *size as usize) =>
        {
            (Method::Ivf { metric: ivf::METRICS[0].0.into(), lists: None }, "metric and lists")
        }
        ("text", own) if own.is_string() => {
            (Method::Text { language: text::LANGUAGES[0].0.into() }, "language")
        }
        (_, own) => {
            let wanted = if kind == "ivf" {
                &format!("vectors of one length, up to {}", InvertedLists::WIDEST)
            } else {
                "text"
            };
            return plan_err!(
                "an index USING {kind} takes {wanted}, but {:?} is {}",
                column.name(),
                sql_name(own)
            );
        }
    };
    for option in options {
        let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = option else {
            return plan_err!("write an option of an index as name = value, not as {option}");
        };
        let (name, value) =
            (left.to_string().to_lowercase(), right.to_string().trim_matches('\'').to_lowercase());
        let one_of = |words: &[&str]| match words.contains(&&*value) {
            true => Ok(value.clone()),
            false => plan_err!("{name} must be one of '{}', not {right}", words.join("', '")),
        };
        match (&mut method, &*name) {
            (Method::Ivf { metric, .. }, "metric") => {
                *metric = one_of(&ivf::METRICS.map(|it| it.0))?
            }
            (Method::Text { language }, "language") => {
                *language = one_of(&text::LANGUAGES.map(|it| it.0))?
            }
            (Method::Ivf { lists, .. }, "lists") => {
                let count = value.parse().ok().filter(|it| (1..=ivf::MOST_LISTS).contains(it));
                *lists = Some(count.ok_or_else(|| {
                    plan_datafusion_err!(
                        "lists must be a whole number from 1 to {}, not {right}",
                        ivf::MOST_LISTS
                    )
                })?);
            }
            _ => return plan_err!("an index USING {kind} has no option {name}; it takes {known}"),
        }
    }
    Ok(method)
}
