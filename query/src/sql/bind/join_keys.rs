//! The key of an outer join with USING. DataFusion reads it from one side only, even where that side
//! has no row: from the left if it is named, and for `*` from the table whose name sorts first.

use std::mem::take;
use std::ops::ControlFlow;
use std::slice;

use datafusion::common::{Result, plan_err};
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, Query,
    ReplaceSelectElement, ReplaceSelectItem, Select, SelectFlavor, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, TableWithJoins, VisitMut,
    VisitorMut, WildcardAdditionalOptions,
};

use crate::statements::syntax::{call, quoted};

pub(super) fn spell_out_keys(select: &mut Select) -> Result<()> {
    if !has_outer_keys(&mut select.from) {
        return Ok(());
    }
    let mut from = take(&mut select.from);
    let Joins { keys, columns } = Joins::of(&mut from)?;
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
            && keys.iter().any(|key| key.is_merged && same(&key.name, name))
        {
            *item = SelectItem::ExprWithAlias {
                expr: Expr::Identifier(name.clone()),
                alias: name.clone(),
            };
        }
    }
    substitute(&keys, select);
    select.from = from;
    for mut item in take(&mut select.projection) {
        match &mut item {
            SelectItem::Wildcard(options) if *options == Default::default() => {
                select.projection.extend(columns.iter().map(Columns::item));
                continue;
            }
            SelectItem::Wildcard(options) => keys.iter().for_each(|key| key.replace_in(options)),
            _ => {}
        }
        select.projection.push(item);
    }
    Ok(())
}

/// In ORDER BY, a column of the result hides a key of the same name.
pub(super) fn spell_out_sort_keys(query: &mut Query) -> Result<()> {
    let (SetExpr::Select(select), Some(order)) = (query.body.as_mut(), &mut query.order_by) else {
        return Ok(());
    };
    if select.flavor != SelectFlavor::FromFirstNoSelect && has_outer_keys(&mut select.from) {
        let mut keys = Joins::of(&mut select.from.clone())?.keys;
        keys.retain(|key| !select.projection.iter().any(|item| gives(item, &key.name)));
        substitute(&keys, order);
    }
    Ok(())
}

fn gives(item: &SelectItem, column: &Ident) -> bool {
    match item {
        SelectItem::UnnamedExpr(Expr::Identifier(name))
        | SelectItem::ExprWithAlias { alias: name, .. } => same(name, column),
        _ => matches!(item, SelectItem::Wildcard(_)),
    }
}

fn normalised(name: &Ident) -> Ident {
    Ident { span: name.span, ..quoted(IdentNormalizer::default().normalize(name.clone())) }
}

fn same(a: &Ident, b: &Ident) -> bool {
    normalised(a) == normalised(b)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Inner,
    Left,
    Right,
    Full,
    /// A semi or anti join, whose right side gives no columns.
    Filter,
}

fn parts(operator: &mut JoinOperator) -> Option<(Kind, &mut JoinConstraint)> {
    use JoinOperator as J;
    Some(match operator {
        J::Join(on) | J::Inner(on) | J::CrossJoin(on) => (Kind::Inner, on),
        J::Left(on) | J::LeftOuter(on) => (Kind::Left, on),
        J::Right(on) | J::RightOuter(on) => (Kind::Right, on),
        J::FullOuter(on) => (Kind::Full, on),
        J::Semi(on) | J::LeftSemi(on) | J::Anti(on) | J::LeftAnti(on) => (Kind::Filter, on),
        _ => return None,
    })
}

fn has_outer_keys(from: &mut [TableWithJoins]) -> bool {
    use JoinConstraint::{Natural, Using};
    let has_nested = |relation: &mut TableFactor| match relation {
        TableFactor::NestedJoin { table_with_joins, .. } => {
            has_outer_keys(slice::from_mut(table_with_joins))
        }
        _ => false,
    };
    from.iter_mut().any(|item| {
        has_nested(&mut item.relation)
            || item.joins.iter_mut().any(|join| {
                let parts = parts(&mut join.join_operator);
                matches!(parts, Some((Kind::Left | Kind::Right | Kind::Full, Using(_) | Natural)))
                    || has_nested(&mut join.relation)
            })
    })
}

struct Key {
    name: Ident,
    value: Expr,
    /// Whether its value is more than the left side's column.
    is_merged: bool,
}

impl Key {
    fn replace_in(&self, options: &mut WildcardAdditionalOptions) {
        let replaced = options.opt_replace.get_or_insert(ReplaceSelectItem { items: Vec::new() });
        if !replaced.items.iter().any(|item| same(&item.column_name, &self.name)) {
            let (expr, column_name) = (self.value.clone(), self.name.clone());
            let element = ReplaceSelectElement { expr, column_name, as_keyword: true };
            replaced.items.push(Box::new(element));
        }
    }
}

/// What one table gives to `*`.
struct Columns {
    table: Vec<Ident>,
    options: WildcardAdditionalOptions,
}

impl Columns {
    /// Gives the relation an alias if it has no name.
    fn of(relation: &mut TableFactor, position: usize) -> Result<Self> {
        let alias_of = |name| TableAlias { explicit: true, name, columns: Vec::new(), at: None };
        let table = match relation {
            TableFactor::Table { name, alias: None, args: None, .. } => idents(name),
            TableFactor::Table { name, alias, .. } => {
                let own = idents(name).pop().unwrap_or_else(|| quoted("function"));
                vec![alias.get_or_insert(alias_of(own)).name.clone()]
            }
            TableFactor::Derived { alias, .. }
            | TableFactor::UNNEST { alias, .. }
            | TableFactor::Function { alias, .. } => {
                let numbered = quoted(format!("relation {position}"));
                vec![alias.get_or_insert(alias_of(numbered)).name.clone()]
            }
            _ => {
                return plan_err!(
                    "in a FROM with an outer join USING columns, write {relation} as a subquery"
                );
            }
        };
        Ok(Self { table, options: Default::default() })
    }

    fn column(&self, name: &Ident) -> Expr {
        Expr::CompoundIdentifier(self.table.iter().chain([name]).cloned().collect())
    }

    fn item(&self) -> SelectItem {
        let table = SelectItemQualifiedWildcardKind::ObjectName(self.table.clone().into());
        SelectItem::QualifiedWildcard(table, self.options.clone())
    }
}

fn idents(name: &ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

#[derive(Default)]
struct Joins {
    keys: Vec<Key>,
    columns: Vec<Columns>,
}

impl Joins {
    fn of(from: &mut [TableWithJoins]) -> Result<Self> {
        let mut all = Self::default();
        for item in from {
            let first = all.columns.len();
            all.columns.push(Columns::of(&mut item.relation, first)?);
            for join in &mut item.joins {
                let mut right = Columns::of(&mut join.relation, all.columns.len())?;
                let Some((kind, constraint)) = parts(&mut join.join_operator) else {
                    return plan_err!(
                        "in a FROM with an outer join USING columns, {join} is not supported"
                    );
                };
                match constraint {
                    JoinConstraint::Using(names) => {
                        // EXCLUDE and REPLACE do not fold the case of their names.
                        let names: Vec<_> =
                            names.iter().flat_map(idents).map(|name| normalised(&name)).collect();
                        for name in &names {
                            all.add_key(name.clone(), kind, first, &right)?;
                        }
                        let excluded = names.into_iter().map(ObjectName::from).collect();
                        right.options.opt_exclude = Some(ExcludeSelectItem::Multiple(excluded));
                    }
                    JoinConstraint::Natural => {
                        return plan_err!("with an outer join, write USING (columns) for NATURAL");
                    }
                    JoinConstraint::On(condition) => substitute(&all.keys, condition),
                    JoinConstraint::None => {}
                }
                if kind != Kind::Filter {
                    all.columns.push(right);
                }
            }
        }
        Ok(all)
    }

    /// The left side is the tables from `first` on.
    fn add_key(&mut self, name: Ident, kind: Kind, first: usize, right: &Columns) -> Result<()> {
        let earlier = self.keys.extract_if(.., |key| key.name == name).next();
        let left = match (earlier, &self.columns[first..]) {
            (Some(Key { is_merged: true, .. }), _) => {
                return plan_err!(
                    "USING ({name}) cannot follow a RIGHT or FULL JOIN on {name}; put that join in a subquery"
                );
            }
            (_, [only]) => only.column(&name),
            (Some(earlier), _) => earlier.value,
            (None, _) => Expr::Identifier(name.clone()),
        };
        let (value, is_merged) = match kind {
            Kind::Inner | Kind::Left | Kind::Filter => (left, false),
            Kind::Right => (right.column(&name), true),
            Kind::Full => (call("coalesce".into(), [left, right.column(&name)]), true),
        };
        let key = Key { name, value, is_merged };
        if is_merged {
            self.columns[first..].iter_mut().for_each(|left| key.replace_in(&mut left.options));
        }
        self.keys.push(key);
        Ok(())
    }
}

/// Puts each key's value for its name, but not in subqueries, whose own columns may hide it.
fn substitute(keys: &[Key], within: &mut impl VisitMut) {
    let _ = within.visit(&mut Substitution { keys, depth: 0 });
}

struct Substitution<'a> {
    keys: &'a [Key],
    depth: usize,
}

impl VisitorMut for Substitution<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (0, Expr::Identifier(name)) = (self.depth, &*expr)
            && let Some(key) = self.keys.iter().find(|key| same(&key.name, name))
        {
            *expr = key.value.clone();
        }
        ControlFlow::Continue(())
    }
}
