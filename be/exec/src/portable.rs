//! Serialises the parts of a program that are other libraries' types, for `#[serde(with = "portable")]`.
//!
//! An expression goes as a flat list with operands first. Protobuf would refuse one that nests 100 deep.

use std::sync::Arc;

use arrow::datatypes::{DataType as ArrowType, Field, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Operator, ScalarUDF};
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NegativeExpr,
    NotExpr, TryCastExpr,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion_proto::protobuf;
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use staffa_common::time_zone::TimeZone;
use staffa_common::{Error, Result};

use crate::call::{Recipe, Settled};
use crate::execution::from_datafusion;
use crate::plan::{Expr, Slot};

pub trait Portable: Sized {
    type Wire: Serialize + DeserializeOwned;
    fn to_wire(&self) -> Result<Self::Wire>;
    fn from_wire(wire: Self::Wire) -> Result<Self>;
}

pub fn serialize<T: Portable, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_wire().map_err(serde::ser::Error::custom)?.serialize(serializer)
}

pub fn deserialize<'de, T: Portable, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::from_wire(T::Wire::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl<T: Portable> Portable for Vec<T> {
    type Wire = Vec<T::Wire>;

    fn to_wire(&self) -> Result<Self::Wire> {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(wire: Self::Wire) -> Result<Self> {
        wire.into_iter().map(T::from_wire).collect()
    }
}

impl<T: Portable> Portable for Option<T> {
    type Wire = Option<T::Wire>;

    fn to_wire(&self) -> Result<Self::Wire> {
        self.as_ref().map(T::to_wire).transpose()
    }

    fn from_wire(wire: Self::Wire) -> Result<Self> {
        wire.map(T::from_wire).transpose()
    }
}

impl<T: Portable> Portable for (Slot, T) {
    type Wire = (Slot, T::Wire);

    fn to_wire(&self) -> Result<Self::Wire> {
        Ok((self.0, self.1.to_wire()?))
    }

    fn from_wire((slot, wire): Self::Wire) -> Result<Self> {
        Ok((slot, T::from_wire(wire)?))
    }
}

/// As bytes, since postcard would take them one at a time.
impl Portable for Vec<u64> {
    type Wire = Bytes;

    fn to_wire(&self) -> Result<Bytes> {
        Ok(Bytes::copy_from_slice(bytemuck::cast_slice(self)))
    }

    fn from_wire(wire: Bytes) -> Result<Self> {
        Ok(bytemuck::pod_collect_to_vec(&wire))
    }
}

impl Portable for TimeZone {
    type Wire = String;

    fn to_wire(&self) -> Result<String> {
        Ok(self.to_string())
    }

    fn from_wire(wire: String) -> Result<Self> {
        wire.parse()
    }
}

impl Portable for ArrowType {
    type Wire = String;

    fn to_wire(&self) -> Result<String> {
        Ok(self.to_string())
    }

    fn from_wire(wire: String) -> Result<Self> {
        Ok(wire.parse()?)
    }
}

/// Names and types. Every field of a program may hold NULL.
impl Portable for SchemaRef {
    type Wire = Vec<(String, String)>;

    fn to_wire(&self) -> Result<Self::Wire> {
        self.fields().iter().map(|field| Ok((field.name().clone(), field.data_type().to_wire()?))).collect()
    }

    fn from_wire(wire: Self::Wire) -> Result<Self> {
        let fields = wire.into_iter().map(|(name, wire)| Ok(Field::new(name, ArrowType::from_wire(wire)?, true)));
        Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
    }
}

impl Portable for ScalarValue {
    type Wire = Bytes;

    fn to_wire(&self) -> Result<Bytes> {
        Ok(protobuf::ScalarValue::try_from(self).map_err(Error::internal)?.encode_to_vec().into())
    }

    fn from_wire(wire: Bytes) -> Result<Self> {
        Self::try_from(&protobuf::ScalarValue::decode(wire).map_err(Error::internal)?).map_err(Error::internal)
    }
}

/// One node of an expression, without its operands.
#[derive(Serialize, Deserialize)]
pub enum Node {
    Column(String, Slot),
    Literal(#[serde(with = "self")] ScalarValue),
    /// A place in [`OPERATORS`].
    Binary(usize),
    Not,
    Negative,
    IsNull,
    IsNotNull,
    Cast(#[serde(with = "self")] ArrowType),
    TryCast(#[serde(with = "self")] ArrowType),
    Like {
        negated: bool,
        ignores_case: bool,
    },
    InList {
        negated: bool,
    },
    Case {
        has_operand: bool,
        has_else: bool,
    },
    Call(Recipe),
}

/// Arithmetic is our own functions, so only comparisons and logic are DataFusion's.
const OPERATORS: [Operator; 10] = {
    use Operator::*;
    [Eq, NotEq, Lt, LtEq, Gt, GtEq, And, Or, IsDistinctFrom, IsNotDistinctFrom]
};

impl Node {
    fn of(expr: &Expr) -> Option<Self> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            Some(Self::Column(column.name().to_owned(), column.index()))
        } else if let Some(literal) = expr.downcast_ref::<Literal>() {
            Some(Self::Literal(literal.value().clone()))
        } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            OPERATORS.iter().position(|known| known == binary.op()).map(Self::Binary)
        } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            call.fun().inner().downcast_ref::<Settled>()?.portable_recipe().map(Self::Call)
        } else if let Some(cast) = expr.downcast_ref::<CastExpr>() {
            Some(Self::Cast(cast.cast_type().clone()))
        } else if let Some(cast) = expr.downcast_ref::<TryCastExpr>() {
            Some(Self::TryCast(cast.cast_type().clone()))
        } else if let Some(like) = expr.downcast_ref::<LikeExpr>() {
            Some(Self::Like { negated: like.negated(), ignores_case: like.case_insensitive() })
        } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
            Some(Self::InList { negated: list.negated() })
        } else if let Some(case) = expr.downcast_ref::<CaseExpr>() {
            Some(Self::Case { has_operand: case.expr().is_some(), has_else: case.else_expr().is_some() })
        } else {
            let unary = [
                (expr.is::<NotExpr>(), Self::Not),
                (expr.is::<NegativeExpr>(), Self::Negative),
                (expr.is::<IsNullExpr>(), Self::IsNull),
                (expr.is::<IsNotNullExpr>(), Self::IsNotNull),
            ];
            unary.into_iter().find_map(|(is_it, node)| is_it.then_some(node))
        }
    }

    fn build(self, mut operands: Vec<Expr>) -> Result<Expr> {
        let operand = |index: usize| operands.get(index).cloned().ok_or_else(malformed);
        Ok(match self {
            Self::Column(name, slot) => Arc::new(Column::new(&name, slot)),
            Self::Literal(value) => Arc::new(Literal::new(value)),
            Self::Binary(operator) => {
                Arc::new(BinaryExpr::new(operand(0)?, *OPERATORS.get(operator).ok_or_else(malformed)?, operand(1)?))
            }
            Self::Not => Arc::new(NotExpr::new(operand(0)?)),
            Self::Negative => Arc::new(NegativeExpr::new(operand(0)?)),
            Self::IsNull => Arc::new(IsNullExpr::new(operand(0)?)),
            Self::IsNotNull => Arc::new(IsNotNullExpr::new(operand(0)?)),
            Self::Cast(to) => Arc::new(CastExpr::new(operand(0)?, to, None)),
            Self::TryCast(to) => Arc::new(TryCastExpr::new(operand(0)?, to)),
            Self::Like { negated, ignores_case } => {
                Arc::new(LikeExpr::new(negated, ignores_case, operand(0)?, operand(1)?))
            }
            Self::InList { negated } => in_list(operands, negated).map_err(from_datafusion)?,
            Self::Case { has_operand, has_else } => {
                let (compared, otherwise) =
                    (has_operand.then(|| operand(0)).transpose()?, operands.pop_if(|_| has_else));
                let branches = operands[usize::from(has_operand)..].chunks_exact(2);
                let branches = branches.map(|pair| (pair[0].clone(), pair[1].clone())).collect();
                Arc::new(CaseExpr::try_new(compared, branches, otherwise).map_err(from_datafusion)?)
            }
            Self::Call(recipe) => {
                static OPTIONS: std::sync::LazyLock<Arc<ConfigOptions>> = std::sync::LazyLock::new(Arc::default);
                let function = Settled::new(recipe)?;
                let result = Arc::new(Field::new("", function.return_type.arrow(), true));
                let function = Arc::new(ScalarUDF::from(function));
                Arc::new(ScalarFunctionExpr::new(function.name(), function.clone(), operands, result, OPTIONS.clone()))
            }
        })
    }
}

/// DataFusion wants the operands' types, which are all the same. So one column stands in for those that are not constant.
fn in_list(operands: Vec<Expr>, negated: bool) -> datafusion::common::Result<Expr> {
    let constants = operands.iter().filter_map(|operand| operand.downcast_ref::<Literal>());
    let data_type = constants.map(|literal| literal.value().data_type()).find(|own| !own.is_null());
    let schema = Schema::new(vec![Field::new("", data_type.unwrap_or(ArrowType::Null), true)]);
    let column: Expr = Arc::new(Column::new("", 0));
    let list = operands.iter().skip(1).map(|own| if own.is::<Literal>() { own } else { &column }.clone()).collect();
    Arc::new(InListExpr::try_new(column, list, negated, &schema)?).with_new_children(operands)
}

fn malformed() -> Error {
    Error::internal("another node sent a malformed expression")
}

/// Whether another node can evaluate it.
pub fn is_portable(expr: &Expr) -> bool {
    let step =
        |node: &Expr| Ok(if Node::of(node).is_some() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop });
    expr.apply(step).is_ok_and(|end| end == TreeNodeRecursion::Continue)
}

impl Portable for Expr {
    /// Each node with its number of operands.
    type Wire = Vec<(Node, usize)>;

    fn to_wire(&self) -> Result<Self::Wire> {
        let (mut nodes, mut waiting) = (Vec::new(), vec![self]);
        while let Some(expr) = waiting.pop() {
            let operands = expr.children();
            nodes.push((Node::of(expr).ok_or_else(|| Error::internal(format!("cannot send {expr}")))?, operands.len()));
            waiting.extend(operands);
        }
        nodes.reverse();
        Ok(nodes)
    }

    fn from_wire(nodes: Self::Wire) -> Result<Self> {
        let mut built = Vec::new();
        for (node, operands) in nodes {
            let operands = built.split_off(built.len().checked_sub(operands).ok_or_else(malformed)?);
            built.push(node.build(operands)?);
        }
        built.pop().ok_or_else(malformed)
    }
}
