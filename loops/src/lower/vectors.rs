//! Operations on short vectors that C++ has no operator for. They go lane by lane.

use super::Lowerer;
use crate::ir::{Composite, Expr, Type};
use offlow_core::{DataType, Result};

impl Lowerer<'_> {
    /// The type of the first of these that is a vector.
    pub(super) fn vector_among(&self, operands: &[Expr]) -> Option<Type> {
        operands.iter().map(Expr::ty).find(|ty| matches!(self.dtype(*ty), DataType::Vector(..)))
    }

    /// A vector of type `ty`, from an operation on numbers. An operand that is a number serves every lane.
    pub(super) fn by_lane(
        &self,
        ty: Type,
        operands: &[Expr],
        operation: impl Fn(Vec<Expr>) -> Result<Expr>,
    ) -> Result<Expr> {
        let DataType::Vector(element, lanes) = self.dtype(ty) else { return operation(operands.to_vec()) };
        let result = |lane| Ok(operation(operands.iter().map(|it| self.lane(it, lane)).collect())?.cast(element));
        Ok(self.construct(ty, (0..lanes as usize).map(result).collect::<Result<_>>()?))
    }

    fn lane(&self, operand: &Expr, lane: usize) -> Expr {
        match (self.dtype(operand.ty()), operand) {
            (DataType::Vector(..), Expr::Composite(Composite::Construct, _, parts)) if lane < parts.len() => {
                parts[lane].clone()
            }
            (DataType::Vector(element, _), _) => {
                Expr::Composite(Composite::Lane, element.into(), vec![operand.clone(), Expr::index(lane as i64)])
            }
            _ => operand.clone(),
        }
    }
}
