//! Lowers the clauses of a query: names in the select list, joins, grouping and set operations.

use std::collections::HashMap;

use staffa_common::{Error, Result};
use staffa_parser::sqlparser::ast::{
    ExceptSelectItem, Expr, GroupByExpr, GroupByWithModifier, Ident, JoinConstraint, JoinOperator, NamedWindowExpr,
    ObjectNamePart, OrderBy, OrderByKind, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr,
    SetOperator, SetQuantifier, TableFactor, TableWithJoins, Value, WindowFrameBound, WindowSpec,
};
use staffa_parser::{DEFAULT_CATALOG, Target};

use super::Lowerer;

/// The name that each item of the first `SELECT` gives its column; `None` for a wildcard.
pub fn output_names(body: &SetExpr) -> Vec<Option<String>> {
    match body {
        SetExpr::Select(select) => select.projection.iter().map(item_name).collect(),
        SetExpr::Query(query) => output_names(&query.body),
        SetExpr::SetOperation { left, .. } => output_names(left),
        _ => Vec::new(),
    }
}

/// The qualifier and name of a column, if `expr` is one.
fn column_of(expr: &Expr) -> Option<(Option<&Ident>, &Ident)> {
    match expr {
        _ if Target::of(expr).is_some() => None,
        Expr::Identifier(name) => Some((None, name)),
        Expr::CompoundIdentifier(parts) => Some((parts.iter().rev().nth(1), parts.last()?)),
        _ => None,
    }
}

fn item_name(item: &SelectItem) -> Option<String> {
    Some(match item {
        SelectItem::ExprWithAlias { alias, .. } => alias.value.clone(),
        SelectItem::UnnamedExpr(Expr::Value(value)) if matches!(value.value, Value::Placeholder(_)) => "?".to_owned(),
        SelectItem::UnnamedExpr(expr) => {
            column_of(expr).map_or_else(|| expr.to_string(), |(_, name)| name.value.clone())
        }
        _ => return None,
    })
}

impl Lowerer<'_> {
    pub(super) fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        self.open_scope(query)?;
        lower_set_operations(&mut query.body)
    }

    pub(super) fn leave_query(&mut self, query: &mut Query) {
        query.with = self.scopes.pop().and_then(|scope| scope.with);
        if let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &mut query.order_by {
            keys.iter_mut().for_each(|key| self.restore_position(&mut key.expr));
        }
    }

    pub(super) fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        let known_keys = self.merged_keys.len();
        select.from.iter_mut().try_for_each(|table| self.lower_joins(table))?;
        if self.merged_keys.len() > known_keys
            && select.projection.iter().any(|item| matches!(item, SelectItem::QualifiedWildcard(..)))
        {
            return Err(Error::unsupported("table.* with RIGHT or FULL JOIN ... USING"));
        }
        self.name_items(&mut select.projection);
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
                super::calls::check_frame(window)?;
            }
        }
        let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by else { return Ok(()) };
        for modifier in std::mem::take(modifiers) {
            let sets = std::mem::take(keys).into_iter().map(|key| vec![key]).collect();
            keys.push(match modifier {
                GroupByWithModifier::Rollup => Expr::Rollup(sets),
                GroupByWithModifier::Cube => Expr::Cube(sets),
                GroupByWithModifier::GroupingSets(sets) => sets,
                other => return Err(Error::unsupported(format!("GROUP BY ... {other}"))),
            });
        }
        Ok(())
    }

    pub(super) fn leave_select(&mut self, select: &mut Select) -> Result<()> {
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            for key in keys {
                match key {
                    Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                        sets.iter_mut().flatten().try_for_each(|key| self.select_item_at(key, &select.projection))?;
                    }
                    key => self.restore_position(key),
                }
            }
        }
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
                self.restore_frame(window);
            }
        }
        Ok(())
    }

    fn restore_position(&self, key: &mut Expr) {
        if self.lowered_constant(key).is_some_and(|constant| constant.data_type.is_integer()) {
            self.restore_number(key);
        }
    }

    /// The planner does not read positions inside grouping sets, so they are replaced here.
    fn select_item_at(&self, key: &mut Expr, items: &[SelectItem]) -> Result<()> {
        let constant = self.lowered_constant(key).filter(|constant| constant.data_type.is_integer());
        let Some(position) = constant.and_then(|constant| constant.value.as_int()) else { return Ok(()) };
        match usize::try_from(position - 1).ok().and_then(|index| items.get(index)) {
            Some(SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) => *key = expr.clone(),
            _ => return Err(Error::invalid(format!("GROUP BY position {position} is not in the select list"))),
        }
        Ok(())
    }

    pub(super) fn restore_frame(&self, window: &mut WindowSpec) {
        let bounds =
            window.window_frame.iter_mut().flat_map(|frame| [Some(&mut frame.start_bound), frame.end_bound.as_mut()]);
        for bound in bounds.flatten() {
            if let WindowFrameBound::Preceding(Some(distance)) | WindowFrameBound::Following(Some(distance)) = bound {
                self.restore_number(distance);
            }
        }
    }

    /// Names every item, and apart from the others, since the planner tells columns apart by name.
    fn name_items(&mut self, items: &mut [SelectItem]) {
        let has_wildcard = items.iter().any(|item| item_name(item).is_none());
        // For each name so far, the qualifiers that it came with.
        let mut taken: HashMap<String, Vec<Option<String>>> = HashMap::new();
        for item in items {
            let Some(written) = item_name(item) else {
                self.lower_wildcard(item);
                continue;
            };
            let column = if let SelectItem::UnnamedExpr(expr) = item { column_of(expr) } else { None };
            let (is_column, qualifier) =
                (column.is_some(), column.and_then(|(qualifier, _)| Some(qualifier?.value.clone())));
            let earlier = taken.entry(written.to_lowercase()).or_default();
            let qualifier = qualifier.filter(|_| !self.merged_keys.contains(&written.to_lowercase()));
            let clashes = (is_column && has_wildcard)
                || earlier.iter().any(|other| other.is_none() || qualifier.is_none() || *other == qualifier);
            earlier.push(qualifier);
            // The key of a RIGHT or FULL JOIN ... USING becomes a call, which needs a name.
            if is_column && !clashes && !self.merged_keys.contains(&written.to_lowercase()) {
                continue;
            }
            let mut alias = Ident::new(written);
            self.fold_name(&mut alias);
            if clashes {
                alias.value = self.unique(&alias.value);
            }
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                *item = SelectItem::ExprWithAlias { expr: super::take(expr), alias };
            }
        }
    }

    fn lower_wildcard(&mut self, item: &mut SelectItem) {
        if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) = item
            && name.0.len() == 3
            && name.0[0].as_ident().is_some_and(|catalog| catalog.value.eq_ignore_ascii_case(DEFAULT_CATALOG))
        {
            name.0.remove(0);
        }
        if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item
            && let Some(ExceptSelectItem { first_element, additional_elements }) = &mut options.opt_except
        {
            std::iter::once(first_element).chain(additional_elements).for_each(|name| self.fold_name(name));
        }
    }

    fn lower_joins(&mut self, table: &mut TableWithJoins) -> Result<()> {
        use JoinOperator::*;
        for factor in std::iter::once(&mut table.relation).chain(table.joins.iter_mut().map(|join| &mut join.relation))
        {
            if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
                self.lower_joins(table_with_joins)?;
            }
        }
        for join in &mut table.joins {
            join.join_operator = match std::mem::replace(&mut join.join_operator, CrossApply) {
                Join(JoinConstraint::None)
                | Inner(JoinConstraint::None)
                | CrossJoin(JoinConstraint::None)
                | StraightJoin(JoinConstraint::None) => CrossJoin(JoinConstraint::None),
                CrossJoin(constraint) | StraightJoin(constraint) => Inner(constraint),
                Semi(constraint) => LeftSemi(constraint),
                Anti(constraint) => LeftAnti(constraint),
                Right(JoinConstraint::Natural)
                | RightOuter(JoinConstraint::Natural)
                | FullOuter(JoinConstraint::Natural) => {
                    return Err(Error::unsupported("NATURAL RIGHT or FULL JOIN"));
                }
                other => other,
            };
            let merges_keys = matches!(join.join_operator, Right(_) | RightOuter(_) | FullOuter(_));
            if let Join(constraint)
            | Inner(constraint)
            | Left(constraint)
            | LeftOuter(constraint)
            | Right(constraint)
            | RightOuter(constraint)
            | FullOuter(constraint)
            | LeftSemi(constraint)
            | RightSemi(constraint)
            | LeftAnti(constraint)
            | RightAnti(constraint) = &mut join.join_operator
                && let JoinConstraint::Using(columns) = constraint
            {
                for part in columns.iter_mut().flat_map(|column| &mut column.0) {
                    if let ObjectNamePart::Identifier(name) = part {
                        name.value = name.value.to_lowercase();
                        self.merged_keys.extend(merges_keys.then(|| name.value.clone()));
                    }
                }
            }
        }
        Ok(())
    }
}

fn lower_set_operations(body: &mut SetExpr) -> Result<()> {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return Ok(()) };
    if *op == SetOperator::Minus {
        *op = SetOperator::Except;
    }
    let is_plain = matches!(set_quantifier, SetQuantifier::None | SetQuantifier::Distinct);
    if !is_plain && (*op, *set_quantifier) != (SetOperator::Union, SetQuantifier::All) {
        return Err(Error::unsupported(format!("{op} {set_quantifier}")));
    }
    lower_set_operations(left)?;
    lower_set_operations(right)
}
