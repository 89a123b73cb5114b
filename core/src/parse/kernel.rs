//! The operands of the kernel language. A name means nothing here, and a call is left as a name with arguments.

use super::Dialect;
use super::expression::{Arguments, COMPARISON, Parser, Tree};
use super::token::{Kind, Locate};
use crate::expr::Function;
use crate::{Expr, Result};

impl<'a> Parser<'a> {
    pub fn for_kernel(text: &'a str, locate: Locate<'a>) -> Result<Self> {
        Self::locating(text, Dialect::Kernel, locate)
    }

    /// One side of a comparison.
    pub fn side(&mut self) -> Result<Expr> {
        Ok(self.operators(COMPARISON + 1)?.expr)
    }

    /// A number, a name, an element, a call, or an expression in brackets.
    pub fn operand(&mut self) -> Result<Expr> {
        Ok(self.kernel_operand()?.expr)
    }

    /// The expressions up to this closing bracket, which is taken too.
    pub fn list(&mut self, close: &str) -> Result<Vec<Expr>> {
        Ok(self.items(close)?.0)
    }

    /// With a bound on their height.
    fn items(&mut self, close: &str) -> Result<(Vec<Expr>, usize)> {
        let (Arguments { positional, keywords }, height) = self.nested(|parser| parser.arguments(close))?;
        if keywords.is_empty() {
            Ok((positional, height))
        } else {
            Err(self.fault("keyword arguments are not supported"))
        }
    }

    pub(super) fn kernel_operand(&mut self) -> Result<Tree> {
        let (token, next) = (self.peek(), self.ahead(1));
        let is_factor = self.implies_products && next.kind == Kind::Word && next.offset == token.range().end;
        match (&token.kind, token.text) {
            (Kind::Number(_), _) if is_factor => {
                Ok(Tree { expr: self.atom()?.expr * Expr::Name(self.name()?), height: 1 })
            }
            (Kind::Number(_), _) | (_, "(" | "True" | "False") => self.atom(),
            (Kind::Word, word) if !self.is_keyword(word) => self.named_operand(),
            _ => Err(self.fault("expected a value")),
        }
    }

    fn named_operand(&mut self) -> Result<Tree> {
        let name = self.name()?;
        if self.eat("[") {
            let ((subscripts, height), array) = (self.items("]")?, Expr::Name(name));
            return self
                .above(height, if subscripts.is_empty() { array } else { Expr::Index(Box::new(array), subscripts) });
        }
        if !self.eat("(") {
            return Ok(Tree { expr: Expr::Name(name), height: 0 });
        }
        // A reduction may list its inames in brackets.
        let (mut arguments, mut height) = (vec![], 0);
        if self.peek().text == "[" || self.at_tuple() {
            let close = if self.peek().text == "[" { "]" } else { ")" };
            self.advance();
            (arguments, height) = self.items(close)?;
            self.expect(",")?;
        }
        let (rest, inner) = self.items(")")?;
        arguments.extend(rest);
        self.above(height.max(inner), Expr::Call(Function::Other(name), arguments))
    }
}
