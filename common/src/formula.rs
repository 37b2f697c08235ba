//! A typed expression over one row, in a form that can be stored and sent. The order of variants is part of the format.

use serde::{Deserialize, Serialize};

use crate::ids::ColumnId;
use crate::{DataType, Error, Result, Value};

/// Operations with their operands first. A flat list can be read at any depth.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Formula(pub Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Term {
    Column(ColumnId),
    Constant(DataType, Value),
    /// Takes this many operands.
    Apply(Operation, u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    Compare(Comparison),
    And,
    Or,
    Not,
    IsNull,
    IsNotNull,
    /// The first operand against the others.
    In {
        negated: bool,
    },
    Like {
        negated: bool,
    },
    /// Pairs of a condition and a result, then perhaps a last result.
    Case,
    /// A conversion that changes no value.
    Widen(DataType),
    /// One that may. An explicit one gives NULL where another fails.
    Convert {
        to: DataType,
        is_explicit: bool,
    },
    /// A scalar function, with the types and constants that it was bound to.
    Call {
        name: String,
        arguments: Vec<(DataType, Option<Value>)>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Distinct,
    NotDistinct,
}

impl Formula {
    pub fn column(id: ColumnId) -> Self {
        Self(vec![Term::Column(id)])
    }

    /// Makes a tree of it. `node` is given each term, and what it made of that term's operands.
    pub fn build<T>(&self, mut node: impl FnMut(&Term, Vec<T>) -> Result<T>) -> Result<T> {
        let malformed = || Error::corrupt("a formula is malformed");
        let mut built = Vec::new();
        for term in &self.0 {
            let count = if let Term::Apply(_, count) = term { *count as usize } else { 0 };
            let operands = built.split_off(built.len().checked_sub(count).ok_or_else(malformed)?);
            built.push(node(term, operands)?);
        }
        built.pop().ok_or_else(malformed)
    }

    /// The column, if that is all that it is.
    pub fn as_column(&self) -> Option<ColumnId> {
        if let [Term::Column(id)] = self.0[..] { Some(id) } else { None }
    }

    pub fn columns(&self) -> impl Iterator<Item = ColumnId> {
        self.0.iter().filter_map(|term| if let Term::Column(id) = term { Some(*id) } else { None })
    }
}
