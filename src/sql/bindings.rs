//! Finds the values to which a query's conditions bind the columns of its tables.
//!
//! A column is bound if the table's other rows could be removed and the result would stay the same. A condition that
//! rejects all those rows proves that, since `=` also rejects the NULLs that an outer join would put in their place.

use std::collections::BTreeMap;

use serde_json::Value;
use sqlparser::ast::{self, ArrayElemTypeDef, BinaryOperator, DataType, Expr, InTarget};

use super::expressions::chain;
use super::scope::{FromItem, Literals, RowSource, Walk};
use super::text::name_of;
use super::values::{KeyKind, Operand};

/// Each pass carries values over one more join.
const MAX_PASSES: usize = 8;
/// More than this would widen to the table anyway.
const MAX_OPERANDS: usize = 1000;

/// An occurrence's index, and a column's name.
type ColumnId = (usize, String);
type Bound = BTreeMap<ColumnId, Vec<Operand>>;

enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    OneOf(ColumnId, Vec<Operand>),
    Equal(ColumnId, ColumnId),
    Other,
}

/// The conditions of one SELECT, each with the occurrences whose rows must meet it.
#[derive(Default)]
pub(super) struct Filters(Vec<(Condition, Vec<usize>)>);

impl Filters {
    /// The innermost scope must be that of the condition.
    pub fn add(&mut self, walk: &Walk<'_>, condition: &Expr, filtered: &[FromItem]) {
        let occurrences = filtered
            .iter()
            .filter_map(|item| if let RowSource::Table(index) = item.rows { Some(index) } else { None });
        self.0.push((Condition::of(walk, condition), occurrences.collect()));
    }

    pub fn bind(self, walk: &mut Walk<'_>) {
        let mut bound = Bound::new();
        for _ in 0..MAX_PASSES {
            let before = bound.len();
            for (condition, filtered) in &self.0 {
                let implied = condition.implies(&bound);
                narrow(
                    &mut bound,
                    implied.into_iter().filter(|((occurrence, _), _)| filtered.contains(occurrence)),
                );
            }
            if bound.len() == before {
                break;
            }
        }
        for ((occurrence, column), operands) in bound {
            walk.occurrences[occurrence].bound.insert(column, operands);
        }
    }
}

/// Where both bind a column, either alone is true, and the shorter list is kept.
fn narrow(bound: &mut Bound, more: impl IntoIterator<Item = (ColumnId, Vec<Operand>)>) {
    for (column, operands) in more {
        if bound.get(&column).is_none_or(|known| operands.len() < known.len()) {
            bound.insert(column, operands);
        }
    }
}

impl Condition {
    fn of(walk: &Walk<'_>, condition: &Expr) -> Self {
        let terms =
            |operator| chain(condition, operator).into_iter().map(|term| Self::of(walk, term)).collect();
        let one_of = |column: &Expr, values: &[Expr]| {
            let (column, kind) = own_column(walk, column)?;
            Some(Self::OneOf(
                column,
                values.iter().map(|value| operand(walk, value, kind)).collect::<Option<_>>()?,
            ))
        };
        let known = match condition {
            Expr::Nested(inner) => Some(Self::of(walk, inner)),
            Expr::BinaryOp { op: op @ BinaryOperator::And, .. } => Some(Self::All(terms(op))),
            Expr::BinaryOp { op: op @ BinaryOperator::Or, .. } => Some(Self::Any(terms(op))),
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                match (own_column(walk, left), own_column(walk, right)) {
                    (Some((left, kind)), Some((right, other_kind))) => {
                        (kind == other_kind).then_some(Self::Equal(left, right))
                    }
                    (Some(_), None) => one_of(left, std::slice::from_ref(right)),
                    (None, _) => one_of(right, std::slice::from_ref(left)),
                }
            }
            Expr::In { expr, target: InTarget::List(list), negated: false, .. } => one_of(expr, list),
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => own_column(walk, left)
                .and_then(|(column, kind)| match without_casts(right, kind)? {
                    Expr::Array(array) => one_of(left, &array.elem),
                    array => match operand(walk, array, kind)? {
                        Operand::Parameter(index) => Some(Self::OneOf(column, vec![Operand::Items(index)])),
                        _ => None,
                    },
                }),
            _ => None,
        };
        known.unwrap_or(Self::Other)
    }

    /// What holds wherever this is true, given what is `known` to hold or else to be NULL.
    fn implies(&self, known: &Bound) -> Bound {
        let mut implied = Bound::new();
        match self {
            Self::Other => {}
            Self::OneOf(column, operands) if operands.len() <= MAX_OPERANDS => {
                _ = implied.insert(column.clone(), operands.clone())
            }
            Self::OneOf(..) => {}
            Self::Equal(left, right) => {
                for (from, to) in [(left, right), (right, left)] {
                    implied.extend(known.get(from).map(|operands| (to.clone(), operands.clone())));
                }
            }
            Self::All(terms) => terms.iter().for_each(|term| narrow(&mut implied, term.implies(known))),
            Self::Any(branches) => {
                let mut branches = branches.iter().map(|branch| branch.implies(known));
                implied = branches.next().unwrap_or_default();
                for mut branch in branches {
                    implied.retain(|column, operands| {
                        branch.remove(column).map(|more| operands.extend(more)).is_some()
                            && operands.len() <= MAX_OPERANDS
                    });
                }
            }
        }
        implied
    }
}

/// A column that is certainly one of a table in the innermost scope, and whose values can be compared safely.
fn own_column(walk: &Walk<'_>, column: &Expr) -> Option<(ColumnId, KeyKind)> {
    let scope = walk.names.scopes.last()?;
    let (table, name) = match column {
        Expr::Nested(inner) => return own_column(walk, inner),
        // This is how Postgres prints a `varchar` in a view's definition.
        Expr::Cast { expr, data_type: DataType::Text, .. } => {
            return own_column(walk, expr).filter(|(_, kind)| *kind == KeyKind::Text);
        }
        Expr::Identifier(name) => (None, name_of(name)),
        Expr::CompoundIdentifier(names) => match &names[..] {
            [.., table, name] => (Some(name_of(table)), name_of(name)),
            _ => return None,
        },
        _ => return None,
    };
    let mut candidates = scope
        .iter()
        .filter(|item| table.as_ref().is_none_or(|table| item.alias == *table))
        .filter_map(|item| match item.rows {
            RowSource::Table(index) => walk.column(index, &name).map(|column| Some((index, column.kind?))),
            RowSource::Derived(_) => Some(None),
        });
    let (index, kind) = candidates.next().flatten().filter(|_| candidates.next().is_none())?;
    Some(((index, name), kind))
}

fn operand(walk: &Walk<'_>, value: &Expr, kind: KeyKind) -> Option<Operand> {
    let Expr::Value(literal) = without_casts(value, kind)? else { return None };
    match (&literal.value, &walk.names.literals) {
        (ast::Value::Boolean(truth), _) => Some(Operand::Constant(Value::Bool(*truth))),
        (ast::Value::Null, _) => Some(Operand::Constant(Value::Null)),
        (ast::Value::Placeholder(name), Literals::Varying(_)) => {
            Some(Operand::Parameter(name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?))
        }
        (_, Literals::Varying(indexes)) => indexes.get(&literal.span.start).copied().map(Operand::Literal),
        (_, Literals::Fixed(values)) => values.get(&literal.span.start).cloned().map(Operand::Constant),
    }
}

/// `None` if a cast could change the value.
fn without_casts(value: &Expr, kind: KeyKind) -> Option<&Expr> {
    match value {
        Expr::Nested(inner) => without_casts(inner, kind),
        Expr::Cast { expr, data_type, .. } => {
            keeps_value(data_type, kind).then(|| without_casts(expr, kind))?
        }
        _ => Some(value),
    }
}

fn keeps_value(cast: &DataType, kind: KeyKind) -> bool {
    use DataType::*;
    match cast {
        Array(ArrayElemTypeDef::SquareBracket(item, _)) => keeps_value(item, kind),
        Text | Varchar(None) | CharacterVarying(None) => true,
        SmallInt(None) | Int(None) | Integer(None) | BigInt(None) | Int2(None) | Int4(None) | Int8(None) => {
            kind == KeyKind::Integer
        }
        Uuid => kind == KeyKind::Uuid,
        Bool | Boolean => kind == KeyKind::Boolean,
        Custom(_, modifiers) => kind == KeyKind::Enum && modifiers.is_empty(),
        _ => false,
    }
}
