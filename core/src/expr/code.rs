//! The bodies of tasklets, and the functions that combine conflicting writes.

use super::{BinaryOp, Expr};
use crate::{DataType, Name};

#[derive(Clone, Debug, PartialEq)]
pub enum Code {
    Python(Vec<Statement>),
    /// Pasted as it is. It sees its connectors as values or as raw pointers.
    Cpp(String),
    /// Another language, or Python beyond what tasklets may hold. It can be saved but not run.
    Unsupported {
        language: Name,
        text: String,
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// The target is a name, an element or a member. A new local takes `declared`, or else the type of this value.
    Assign {
        target: Expr,
        declared: Option<DataType>,
        value: Expr,
    },
    Declare {
        name: Name,
        dtype: DataType,
    },
    If {
        condition: Expr,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    While {
        condition: Expr,
        body: Vec<Statement>,
    },
    /// Python's `range`, so `end` is exclusive.
    For {
        variable: Name,
        start: Expr,
        end: Expr,
        step: Expr,
        body: Vec<Statement>,
    },
    Break,
    Continue,
    /// A call made for its effect.
    Evaluate(Expr),
}

impl Statement {
    pub fn assign(target: impl Into<Name>, value: Expr) -> Self {
        Self::Assign { target: Expr::name(target), declared: None, value }
    }

    /// Every outermost expression in this statement and in those inside it, assignment targets included.
    pub fn exprs(&self) -> Vec<&Expr> {
        let (own, bodies): (Vec<&Expr>, [&[Self]; 2]) = match self {
            Self::Assign { target, value, .. } => (vec![target, value], [&[], &[]]),
            Self::If { condition, then, otherwise } => (vec![condition], [then, otherwise]),
            Self::While { condition, body } => (vec![condition], [body, &[]]),
            Self::For { start, end, step, body, .. } => (vec![start, end, step], [body, &[]]),
            Self::Evaluate(call) => (vec![call], [&[], &[]]),
            Self::Declare { .. } | Self::Break | Self::Continue => (vec![], [&[], &[]]),
        };
        own.into_iter().chain(bodies.into_iter().flatten().flat_map(Self::exprs)).collect()
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        let (own, bodies): (Vec<&mut Expr>, [&mut [Self]; 2]) = match self {
            Self::Assign { target, value, .. } => (vec![target, value], [&mut [], &mut []]),
            Self::If { condition, then, otherwise } => (vec![condition], [then, otherwise]),
            Self::While { condition, body } => (vec![condition], [body, &mut []]),
            Self::For { start, end, step, body, .. } => (vec![start, end, step], [body, &mut []]),
            Self::Evaluate(call) => (vec![call], [&mut [], &mut []]),
            Self::Declare { .. } | Self::Break | Self::Continue => (vec![], [&mut [], &mut []]),
        };
        own.into_iter().chain(bodies.into_iter().flatten().flat_map(Self::exprs_mut)).collect()
    }
}

/// An associative and commutative operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Reduction {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    BitAnd,
    BitOr,
    BitXor,
}

impl Reduction {
    const OPERATORS: [(Self, BinaryOp); 9] = [
        (Self::Sum, BinaryOp::Add),
        (Self::Product, BinaryOp::Mul),
        (Self::Min, BinaryOp::Min),
        (Self::Max, BinaryOp::Max),
        (Self::And, BinaryOp::And),
        (Self::Or, BinaryOp::Or),
        (Self::BitAnd, BinaryOp::BitAnd),
        (Self::BitOr, BinaryOp::BitOr),
        (Self::BitXor, BinaryOp::BitXor),
    ];

    pub fn operator(self) -> BinaryOp {
        Self::OPERATORS[self as usize].1
    }

    pub fn of(operator: BinaryOp) -> Option<Self> {
        Self::OPERATORS.iter().find(|(_, known)| *known == operator).map(|(reduction, _)| *reduction)
    }
}

/// How a write meets what is already there (DaCe's `wcr`).
#[derive(Clone, Debug, PartialEq)]
pub enum Combiner {
    Known(Reduction),
    /// `lambda old, new: value`
    Custom {
        old: Name,
        new: Name,
        value: Expr,
    },
}
