//! Families of functions that are closed under composition, each member of which a few numbers describe: its *parts*.
//!
//! A value that depends on a loop's state is followed as such a function of the state at some earlier trip. Running a
//! step on the parts, and not on the state, then composes that step with those before it.

use crate::analysis::as_extremum;
use crate::ir::{BinaryOp, Expr, Function, Reduction, Type, UnaryOp, Var};
use offlow_core::Scalar;
use offlow_core::expr::Float;

/// Composing may lose this factor of precision to cancellation. Beyond it, the steps are taken one by one.
const MOST_CANCELLATION: i64 = 64;
/// The parts of an affine map grow with the square of their number.
const MOST_AFFINE_STATES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algebra {
    /// `s op term`.
    Fold(Reduction),
    /// `if keeps then s op term else term`.
    SegmentedFold(Reduction),
    /// `a₁ × s₁ + … + aₙ × sₙ + b`, for this many states.
    Affine(usize),
    /// `min(max(s + shift, low), high)`.
    Clamp,
}

/// Gives the parts of a variable that depends on the state.
pub type PartsOf<'a> = &'a dyn Fn(Var) -> Option<Vec<Expr>>;

impl Algebra {
    /// Those that suit this many states of this type, the cheapest first.
    pub fn all(ty: Scalar, states: usize, strict_fp: bool) -> Vec<Self> {
        use Reduction::{And, BitAnd, BitOr, BitXor, Max, Min, Or, Sum};
        let may_round = ty.is_integer() || !strict_fp;
        let folds: &[_] = match ty {
            Scalar::Bool => &[Or, And, BitOr, BitAnd, BitXor],
            _ if ty.is_integer() => &[Max, Min, Sum, BitOr, BitAnd, BitXor],
            _ if ty.is_complex() => &[Sum],
            _ => &[Max, Min, Sum],
        };
        let folds = folds.iter().copied().filter(|op| states == 1 && (*op != Sum || may_round));
        let is_real = matches!(ty, Scalar::F32 | Scalar::F64) && may_round;
        let affine = ((is_real || ty.is_integer()) && states <= MOST_AFFINE_STATES).then_some(Self::Affine(states));
        let clamp = (is_real && states == 1).then_some(Self::Clamp);
        folds.clone().map(Self::Fold).chain(folds.map(Self::SegmentedFold)).chain(affine).chain(clamp).collect()
    }

    /// The parts of the function that gives the state with this number.
    pub fn of_state(self, number: usize, ty: Scalar) -> Vec<Expr> {
        match self {
            Self::Fold(op) => vec![Expr::identity(op, ty)],
            Self::SegmentedFold(op) => vec![Expr::identity(op, ty), Expr::bool(true)],
            Self::Affine(states) => (0..=states).map(|at| Expr::number((at == number).into(), ty)).collect(),
            Self::Clamp => {
                vec![Expr::number(0, ty), Expr::identity(Reduction::Max, ty), Expr::identity(Reduction::Min, ty)]
            }
        }
    }

    /// The function with these parts, applied to the states.
    pub fn applied(self, parts: &[Var], states: &[Var]) -> Expr {
        let part = |at: usize| Expr::from(parts[at]);
        let state = Expr::from(states[0]);
        match self {
            Self::Fold(op) => Expr::binary(op.operator(), state, part(0)),
            Self::SegmentedFold(op) => Expr::select(part(1), Expr::binary(op.operator(), state, part(0)), part(0)),
            Self::Affine(count) => (0..count).fold(part(count), |sum, at| part(at) * states[at] + sum),
            Self::Clamp => (state + part(0)).at_least(part(1)).at_most(part(2)),
        }
    }

    /// Whether applying it has given what its steps would, up to rounding. The composed coefficients can overflow,
    /// vanish or cancel where the state does not.
    pub fn is_tame(self, parts: &[Var], states: &[Var], result: Var) -> Expr {
        let Some(ty) = result.ty.scalar().filter(|ty| ty.is_float()) else { return Expr::bool(true) };
        let abs = |value: Expr| Expr::Call(Function::Abs, vec![value]);
        let is_finite = |var: Var| abs(var.into()).less(Expr::Float(Float::new(f64::INFINITY), ty));
        let is_number = |var: Var| Expr::from(var).equals(var);
        let is_zero = |var: Var| Expr::from(var).equals(Expr::number(0, ty));
        match self {
            Self::Fold(_) | Self::SegmentedFold(_) => Expr::bool(true),
            Self::Clamp => {
                [parts[1], parts[2], states[0]].map(is_number).into_iter().fold(is_finite(parts[0]), Expr::and)
            }
            Self::Affine(count) => {
                let terms = (0..count).map(|at| abs(Expr::from(parts[at]) * states[at]));
                let scale = states.iter().fold(abs(result.into()), |sum, state| sum + abs((*state).into()));
                let terms = terms.fold(Expr::number(0, ty), |sum, term| sum + term);
                let cancels_little = terms.less_or_equal(Expr::number(MOST_CANCELLATION, ty) * scale);
                let is_all_zero = states.iter().map(|state| is_zero(*state)).fold(Expr::bool(true), Expr::and);
                let has_vanished = is_zero(result).and(Expr::unary(UnaryOp::Not, is_all_zero));
                is_finite(result).and(cancels_little).and(Expr::unary(UnaryOp::Not, has_vanished))
            }
        }
    }

    /// The parts of a value, if it is a function of this family. `narrowest` is the type of the states.
    pub fn lift(self, value: &Expr, narrowest: Scalar, parts_of: PartsOf<'_>) -> Option<Vec<Expr>> {
        let depends = |value: &Expr| value.any(&|part| matches!(part, Expr::Var(var) if parts_of(*var).is_some()));
        let lift = |operand: &Expr| self.lift(operand, narrowest, parts_of);
        let each = |operand: &Expr, edit: &dyn Fn(Expr) -> Expr| Some(lift(operand)?.into_iter().map(edit).collect());
        let pairwise = |a: &Expr, b: &Expr, join: &dyn Fn(Expr, Expr) -> Expr| {
            Some(lift(a)?.into_iter().zip(lift(b)?).map(|(a, b)| join(a, b)).collect())
        };
        let is_affine = matches!(self, Self::Affine(_));
        match value {
            _ if !depends(value) => self.of_constant(value),
            Expr::Var(var) => parts_of(*var),
            Expr::Select(condition, a, b) if depends(condition) => lift(&as_extremum(condition, a, b)?),
            Expr::Select(condition, a, b) => pairwise(a, b, &|a, b| Expr::select((**condition).clone(), a, b)),
            Expr::Cast(to, operand) if self.commutes_with_cast(*to, narrowest) => {
                each(operand, &|part| if part.ty() == Type::BOOL { part } else { part.cast(*to) })
            }
            Expr::Unary(UnaryOp::Neg, operand) if is_affine => each(operand, &|part| Expr::unary(UnaryOp::Neg, part)),
            Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) if is_affine => {
                pairwise(a, b, &|a, b| Expr::binary(*op, a, b))
            }
            Expr::Binary(op, a, b) if depends(a) != depends(b) => {
                let (is_first, op) = (depends(a), *op);
                let (operand, other) = if is_first { (a, b) } else { (b, a) };
                let mut parts = lift(operand)?;
                for part in &mut parts[self.changed_by(op, is_first, value.ty())?] {
                    let (own, other) = (part.clone(), (**other).clone());
                    *part = if is_first { Expr::binary(op, own, other) } else { Expr::binary(op, other, own) };
                }
                Some(parts)
            }
            _ => None,
        }
    }

    fn of_constant(self, value: &Expr) -> Option<Vec<Expr>> {
        let zero = Expr::number(0, value.ty().scalar()?);
        match self {
            Self::Fold(_) => None,
            Self::SegmentedFold(_) => Some(vec![value.clone(), Expr::bool(false)]),
            Self::Affine(states) => Some([vec![zero; states], vec![value.clone()]].concat()),
            Self::Clamp => Some(vec![zero, value.clone(), value.clone()]),
        }
    }

    /// The parts that take an operation with a constant. `is_first` says that the constant is the second operand.
    fn changed_by(self, op: BinaryOp, is_first: bool, ty: Type) -> Option<std::ops::Range<usize>> {
        let op = if op == BinaryOp::Sub && is_first { BinaryOp::Add } else { op };
        // `max(x, s)` takes a NaN in `x` and forgets one in `s`, so it is no fold.
        let is_orderless = is_first || !(matches!(op, BinaryOp::Min | BinaryOp::Max) && ty.is_inexact());
        match (self, op) {
            (Self::Fold(own) | Self::SegmentedFold(own), _) if own.operator() == op && is_orderless => Some(0..1),
            (Self::Affine(states), BinaryOp::Mul) => Some(0..states + 1),
            (Self::Affine(states), BinaryOp::Div) if is_first && ty.is_inexact() => Some(0..states + 1),
            (Self::Clamp, BinaryOp::Add) => Some(0..3),
            (Self::Clamp, BinaryOp::Min | BinaryOp::Max) => Some(1..3),
            _ => None,
        }
    }

    /// Real numbers only round. Integers wrap, which sums and products survive unless it drops bits of the state.
    fn commutes_with_cast(self, to: Scalar, narrowest: Scalar) -> bool {
        let is_ring =
            matches!(self, Self::Affine(_) | Self::Fold(Reduction::Sum) | Self::SegmentedFold(Reduction::Sum));
        (to.is_float() && narrowest.is_float())
            || (is_ring && to.is_integer() && narrowest.is_integer() && to.bytes() >= narrowest.bytes())
    }
}
