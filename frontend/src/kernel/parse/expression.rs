//! Expressions, in Python's notation. Every call is left as a name with arguments.

use super::Parser;
use super::tokens::Kind;
use offlow_core::expr::{BinaryOp, Function, UnaryOp};
use offlow_core::{Expr, Result};

/// Everything that walks an expression does so recursively.
pub(in crate::kernel) const MOST_HEIGHT: usize = 200;
const MOST_NESTING: usize = 60;

const NOT: u8 = 4;
const COMPARISON: u8 = 5;
const SIGN: u8 = 12;

pub(in crate::kernel) fn height(expr: &Expr) -> usize {
    1 + expr.children().into_iter().map(height).max().unwrap_or(0)
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        let value = self.operand(0)?;
        if !self.take("if") {
            return Ok(value);
        }
        let condition = self.operand(0)?;
        self.expect("else")?;
        Ok(Expr::select(condition, value, self.deeper(Self::expression)?))
    }

    /// One side of a comparison.
    pub(super) fn side(&mut self) -> Result<Expr> {
        self.operand(COMPARISON + 1)
    }

    fn deeper(&mut self, parse: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<Expr> {
        if self.nesting == MOST_NESTING {
            return Err(self.fault("this expression is nested too deeply"));
        }
        self.nesting += 1;
        parse(self).inspect(|_| self.nesting -= 1)
    }

    fn operator(&self) -> Option<(BinaryOp, u8)> {
        use BinaryOp::*;
        let all =
            [Or, And, Eq, Ne, Lt, Le, Gt, Ge, BitOr, BitXor, BitAnd, Shl, Shr, Add, Sub, Mul, Div, FloorDiv, Mod, Pow];
        let text = if self.peek().text == "mod" { "%" } else { self.peek().text };
        all.into_iter()
            .find_map(|op| op.infix().filter(|(spelling, _)| *spelling == text).map(|(_, level)| (op, level)))
    }

    /// An expression whose operators bind at least this tightly.
    fn operand(&mut self, least: u8) -> Result<Expr> {
        let (mut left, mut compared) = (self.prefixed()?, None);
        let mut tallest = height(&left);
        while let Some((op, level)) = self.operator().filter(|(_, level)| *level >= least) {
            self.position += 1;
            let right = self.deeper(|this| this.operand(if op == BinaryOp::Pow { SIGN } else { level + 1 }))?;
            tallest = tallest.max(height(&right)) + 1;
            if tallest > MOST_HEIGHT {
                return Err(self.fault("this expression is too long").help("give parts of it to temporaries"));
            }
            let middle = std::mem::replace(&mut compared, (level == COMPARISON).then(|| right.clone()));
            left = match middle.filter(|_| level == COMPARISON) {
                Some(middle) if height(&middle) > 8 => {
                    return Err(self.fault("write this chain of comparisons with `and`"));
                }
                Some(middle) => Expr::binary(BinaryOp::And, left, Expr::binary(op, middle, right)),
                None => Expr::binary(op, left, right),
            };
        }
        Ok(left)
    }

    fn prefixed(&mut self) -> Result<Expr> {
        let (op, level) = match self.peek().text {
            "not" => (Some(UnaryOp::Not), NOT),
            "-" => (Some(UnaryOp::Neg), SIGN),
            "~" => (Some(UnaryOp::BitNot), SIGN),
            "+" => (None, SIGN),
            _ => return self.atom(),
        };
        self.position += 1;
        let operand = self.deeper(|this| this.operand(level))?;
        Ok(op.into_iter().fold(operand, |operand, op| Expr::unary(op, operand)))
    }

    pub(super) fn atom(&mut self) -> Result<Expr> {
        let token = self.peek().clone();
        if let Kind::Number(value) = token.kind {
            self.position += 1;
            // A domain may say `2i`.
            let is_factor = self.is_in_domain
                && self.peek().kind == Kind::Word
                && self.peek().start == token.start + token.text.len();
            return Ok(if is_factor { value * Expr::Name(self.name()?) } else { value });
        }
        if self.take("(") {
            let inner = self.deeper(Self::expression)?;
            return self.expect(")").map(|()| inner);
        }
        if self.take("True") || self.take("False") {
            return Ok(Expr::Bool(token.text == "True"));
        }
        let name = self.name().map_err(|_| self.expected("a value"))?;
        if self.take("[") {
            let subscripts = self.list("]")?;
            return Ok(if subscripts.is_empty() {
                Expr::Name(name)
            } else {
                Expr::Index(Box::new(Expr::Name(name)), subscripts)
            });
        }
        if !self.take("(") {
            return Ok(Expr::Name(name));
        }
        // A reduction may list its inames in brackets.
        let mut arguments = vec![];
        if self.peek().text == "[" || (self.peek().text == "(" && self.ahead(2).text == ",") {
            let close = if self.peek().text == "[" { "]" } else { ")" };
            self.position += 1;
            arguments = self.list(close)?;
            self.expect(",")?;
        }
        arguments.extend(self.list(")")?);
        Ok(Expr::Call(Function::Other(name), arguments))
    }

    pub(super) fn list(&mut self, close: &str) -> Result<Vec<Expr>> {
        let mut items = vec![];
        while !self.take(close) {
            items.push(self.deeper(Self::expression)?);
            if !self.take(",") && self.peek().text != close {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }
}
