//! What the names in an expression can mean.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{
    Column, DFSchema, DFSchemaRef, ExprSchema, Result, SchemaError, TableReference,
    field_not_found, internal_datafusion_err, plan_err, schema_err,
};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::Ident;

use super::Binder;
use crate::exprs::any_part;
use crate::exprs::build::{Build, named};
use crate::exprs::syntax::in_any_case;

const LARGEST_COPY: usize = 500;

/// A column as a query may name it.
#[derive(Clone)]
pub(super) struct Name {
    /// `None` in a subquery with no alias, and for the key that USING makes of two columns.
    pub table: Option<TableReference>,
    /// Its name is the one that users write. Its table may be made up.
    pub column: Column,
    /// USING leaves the keys of both sides to those who name their table.
    pub needs_table: bool,
}

impl Name {
    pub fn is_in(&self, table: &TableReference) -> bool {
        self.table.as_ref().is_some_and(|own| own.resolved_eq(table))
    }
}

/// An item of a FROM clause.
pub(super) struct Relation {
    pub plan: LogicalPlan,
    /// In the order of `*`.
    pub names: Vec<Name>,
    /// Whether it may refer to the items before it.
    pub is_lateral: bool,
}

impl Relation {
    /// Its columns go by the tables in the plan's schema.
    pub fn of(plan: LogicalPlan) -> Self {
        let name =
            |column: Column| Name { table: column.relation.clone(), column, needs_table: false };
        Self { names: plan.columns().into_iter().map(name).collect(), plan, is_lateral: false }
    }

    pub fn unnamed(plan: LogicalPlan) -> Self {
        let mut relation = Self::of(plan);
        relation.names.iter_mut().for_each(|name| name.table = None);
        relation
    }

    pub fn scope(&self) -> Scope {
        Scope { names: self.names.clone(), schema: self.plan.schema().clone(), ..Scope::empty() }
    }
}

/// An alias of the select list, for the clauses that may use it.
pub(super) struct Alias {
    pub name: String,
    pub expr: Expr,
    /// Whether AS gave it the name.
    pub is_written: bool,
    /// Whether it wins over a column of its name, outside aggregates and windows.
    pub hides_column: bool,
    /// Whether the clause would compute it a second time.
    pub is_copied: bool,
}

/// The names of one SELECT.
pub(super) struct Scope {
    pub names: Vec<Name>,
    pub schema: DFSchemaRef,
    pub aliases: Vec<Alias>,
    /// The aliases of the select list so far. They count only where a name means nothing else.
    pub earlier_items: Vec<(String, Expr)>,
    /// Aggregates of this SELECT's columns that stand in its subqueries, and so belong to it.
    pub lifted: Vec<Expr>,
}

impl Scope {
    pub fn empty() -> Self {
        let schema = Arc::new(DFSchema::empty());
        let (names, aliases, earlier_items, lifted) = Default::default();
        Self { names, schema, aliases, earlier_items, lifted }
    }
}

/// The one column of `names` that `table.name`, or a bare `name`, means.
pub(super) fn find<'a>(
    names: &'a [Name],
    table: Option<&TableReference>,
    name: &str,
) -> Result<Option<&'a Column>> {
    let mut matches = names.iter().filter(|candidate| {
        candidate.column.name == name
            && table.map_or(!candidate.needs_table, |table| candidate.is_in(table))
    });
    match (matches.next(), matches.next()) {
        (found, None) => Ok(found.map(|found| &found.column)),
        _ => ambiguous(Column::new(table.cloned(), name)),
    }
}

/// The one of `known` that an unquoted name matches in another letter case.
pub(super) fn spelling_among<'a>(
    known: impl Iterator<Item = &'a str>,
    written: &Ident,
) -> Option<String> {
    written.quote_style.is_none().then(|| in_any_case(known, &written.value))?.map(String::from)
}

pub(super) fn ambiguous<T>(column: Column) -> Result<T> {
    schema_err!(SchemaError::AmbiguousReference { field: Box::new(column) })
}

/// The field of `value` at `path`. As for columns, a name may differ from its field's in letter case.
fn field_at(value: Expr, data_type: &DataType, path: &[String]) -> Expr {
    let Some((name, rest)) = path.split_first() else { return value };
    let fields = if let DataType::Struct(fields) = data_type { fields } else { &Fields::empty() };
    let other_case = || fields.find(in_any_case(fields.iter().map(|it| &**it.name()), name)?);
    match fields.find(name).or_else(other_case) {
        Some((_, field)) => field_at(value.field(field.name().as_str()), field.data_type(), rest),
        None => field_at(value.field(name.as_str()), &DataType::Null, rest),
    }
}

/// The expression of the alias `name`, to be computed once more.
fn copy_of(name: &str, expr: &Expr) -> Result<Expr> {
    // Aliases that each use the one before twice would double with every step.
    let mut size = 0;
    let is_too_large = expr.exists(|_| {
        size += 1;
        Ok(size > LARGEST_COPY)
    })?;
    match any_part(expr, Expr::is_volatile_node) {
        true => plan_err!("{name} would be drawn again here; use it in an outer query"),
        false if is_too_large => {
            plan_err!("{name} is too large to repeat here; use it in an outer query")
        }
        false => Ok(expr.clone()),
    }
}

fn as_table(parts: &[String]) -> Option<TableReference> {
    match parts {
        [table] => Some(TableReference::bare(&**table)),
        [schema, table] => Some(TableReference::partial(&**schema, &**table)),
        [catalog, schema, table] => Some(TableReference::full(&**catalog, &**schema, &**table)),
        _ => None,
    }
}

impl Binder<'_> {
    pub(super) fn scope(&mut self) -> Result<&mut Scope> {
        self.scopes.last_mut().ok_or_else(|| internal_datafusion_err!("an expression has no scope"))
    }

    /// Runs `bind` inside `scopes`, and gives the aggregates that were lifted into them to nobody.
    pub(super) fn within<T>(
        &mut self,
        scopes: impl IntoIterator<Item = Scope>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let depth = self.scopes.len();
        self.scopes.extend(scopes);
        let bound = bind(self);
        match self.scopes.drain(depth..).any(|scope| !scope.lifted.is_empty()) {
            true if bound.is_ok() => plan_err!("an aggregate of the outer query cannot stand here"),
            _ => bound,
        }
    }

    /// The parts of a name, of which an unquoted one takes the letter case of what it is going to mean.
    pub(super) fn spelled(&self, written: &[Ident], is_in_aggregate: bool) -> Vec<String> {
        let mut parts = Vec::from_iter(written.iter().map(|part| self.name(part)));
        let among = |known: Vec<&str>, at: usize| match known.contains(&&*parts[at]) {
            true => Some((at, parts[at].clone())),
            false => Some((at, spelling_among(known.into_iter(), &written[at])?)),
        };
        let column = |scope: &Scope| {
            (0..parts.len().min(4)).rev().find_map(|at| {
                let table = as_table(&parts[..at]);
                let is_seen =
                    |it: &&Name| table.as_ref().map_or(!it.needs_table, |table| it.is_in(table));
                among(scope.names.iter().filter(is_seen).map(|it| &*it.column.name).collect(), at)
            })
        };
        let Some((own, outer)) = self.scopes.split_last() else { return parts };
        let alias = |counts: &dyn Fn(&Alias) -> bool| {
            among(
                own.aliases
                    .iter()
                    .filter(|it| parts.len() == 1 && counts(it))
                    .map(|it| &*it.name)
                    .collect(),
                0,
            )
        };
        let found = alias(&|it| it.hides_column && !is_in_aggregate)
            .or_else(|| column(own))
            .or_else(|| alias(&|it| it.name == parts[0]))
            .or_else(|| outer.iter().rev().find_map(column))
            .or_else(|| among(own.earlier_items.iter().map(|it| &*it.0).collect(), 0));
        found.into_iter().for_each(|(at, name)| parts[at] = name);
        parts
    }

    /// What `a.b.c` means. Of all its readings the one with the longest table wins, in the nearest
    /// scope that has it; what follows the column names fields of a struct.
    pub(super) fn resolve(&mut self, parts: &[String], is_in_aggregate: bool) -> Result<Expr> {
        let own = &*self.scope()?;
        if let [name] = parts {
            let has_column = own.names.iter().any(|it| it.column.name == *name && !it.needs_table);
            let applies = |alias: &&Alias| {
                alias.name == *name && (!has_column || alias.hides_column && !is_in_aggregate)
            };
            let aliases: Vec<_> = own.aliases.iter().filter(applies).collect();
            match &aliases[..] {
                [] => {}
                [it, ..] if it.is_copied && any_part(&it.expr, Expr::is_volatile_node) => {
                    return copy_of(name, &it.expr);
                }
                [first, rest @ ..] if rest.iter().all(|other| other.expr == first.expr) => {
                    return Ok(first.expr.clone());
                }
                // In `SELECT id, b.id … USING (id) ORDER BY id`, FROM settles what is meant.
                _ if has_column && !aliases.iter().any(|alias| alias.is_written) => {}
                _ => return ambiguous(Column::from_name(name)),
            }
        }
        for length in (0..parts.len().min(4)).rev() {
            let table = as_table(&parts[..length]);
            for (distance, scope) in self.scopes.iter().rev().enumerate() {
                let Some(column) = find(&scope.names, table.as_ref(), &parts[length])? else {
                    continue;
                };
                let field = scope.schema.field_from_column(column)?;
                let fields = &parts[length + 1..];
                if !fields.is_empty() && !field.data_type().is_nested() {
                    continue;
                }
                let value = match distance {
                    0 => Expr::Column(column.clone()),
                    _ => Expr::OuterReferenceColumn(field.clone(), column.clone()),
                };
                return Ok(field_at(value, field.data_type(), fields));
            }
        }
        if let Some((name, expr)) = self.scope()?.earlier_items.iter().rfind(|it| it.0 == parts[0])
        {
            return Ok(parts[1..]
                .iter()
                .fold(copy_of(name, expr)?, |it, name| it.field(name.as_str())));
        }
        let (table, name) = parts.split_at(parts.len() - 1);
        Err(field_not_found(as_table(table), &name[0], &self.scope()?.schema))
    }

    /// Moves the columns that `is_chosen` to made-up tables, where no others can be taken for them.
    pub(super) fn set_apart(
        &mut self,
        mut relation: Relation,
        is_chosen: impl Fn(&Name) -> bool,
    ) -> Result<Relation> {
        let mut exprs = Vec::new();
        for column in relation.plan.columns() {
            let mut names: Vec<_> =
                relation.names.iter_mut().filter(|it| it.column == column).collect();
            let mut moved = column.clone();
            if names.iter().all(|name| is_chosen(name)) {
                moved.relation = Some(TableReference::bare(self.fresh("table")));
                names.iter_mut().for_each(|name| name.column = moved.clone());
            }
            exprs.push(named(Expr::Column(column), &moved));
        }
        Ok(Relation { plan: relation.plan.project(exprs)?, ..relation })
    }
}
