//! Python's expression syntax, by precedence climbing.

use super::token::{self, Kind, Locate, Token};
use super::{Dialect, MOST_GROWTH, MOST_HEIGHT, MOST_NESTING, calls, size};
use crate::expr::{BinaryOp, Float, UnaryOp};
use crate::graph::Generation;
use crate::{Diagnostic, Expr, Name, Result, Scalar};

const NOT: u8 = 4;
pub(super) const COMPARISON: u8 = 5;
const SIGN: u8 = 12;
const KEYWORDS: [&str; 25] = [
    "and", "assert", "break", "class", "continue", "def", "del", "elif", "else", "except", "for", "from", "global",
    "if", "import", "in", "is", "lambda", "not", "or", "raise", "return", "try", "while", "with",
];
const KERNEL_KEYWORDS: [&str; 11] = ["for", "if", "elif", "else", "end", "and", "or", "not", "mod", "True", "False"];

/// A place in a text's tokens, from which it reads expressions.
pub struct Parser<'a> {
    text: &'a str,
    /// The last is [`Kind::End`].
    pub tokens: Vec<Token<'a>>,
    pub position: usize,
    pub(super) dialect: Dialect,
    locate: Locate<'a>,
    /// In a tasklet, the names that hold data and are no symbols: its inputs, and what it has assigned.
    pub(super) data: Vec<Name>,
    pub(super) lambdas: Vec<Lambda>,
    /// Whether `2i` is a product, as in the domain of a kernel.
    pub implies_products: bool,
    nesting: usize,
    /// How much more the text may swell as its functions are spelled out.
    growth_left: usize,
}

/// A function that a tasklet has defined.
pub(super) struct Lambda {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub value: Expr,
}

/// An expression, with a bound on its height.
pub(super) struct Tree {
    pub expr: Expr,
    pub height: usize,
}

#[derive(Default)]
pub(super) struct Arguments {
    pub positional: Vec<Expr>,
    pub keywords: Vec<(Name, Expr)>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(text: &'a str, dialect: Dialect) -> Result<Self> {
        Self::locating(text, dialect, Box::new(|place, message| token::fault(text, place.start, message)))
    }

    pub(super) fn locating(text: &'a str, dialect: Dialect, locate: Locate<'a>) -> Result<Self> {
        let (tokens, growth_left) = (token::tokens(text, dialect, &locate)?, MOST_GROWTH);
        Ok(Self {
            text,
            tokens,
            position: 0,
            dialect,
            locate,
            data: vec![],
            lambdas: vec![],
            implies_products: false,
            nesting: 0,
            growth_left,
        })
    }

    pub fn ahead(&self, count: usize) -> &Token<'a> {
        &self.tokens[(self.position + count).min(self.tokens.len() - 1)]
    }

    pub fn peek(&self) -> &Token<'a> {
        &self.tokens[self.position]
    }

    pub fn advance(&mut self) {
        self.position = (self.position + 1).min(self.tokens.len() - 1);
    }

    /// Takes the next token if it is spelled so.
    pub(super) fn eat_anywhere(&mut self, spelling: &str) -> bool {
        let found = self.peek().text == spelling;
        if found {
            self.advance();
        }
        found
    }

    /// Takes the next token if it is spelled so, and is on the same line.
    pub fn eat(&mut self, spelling: &str) -> bool {
        self.peek().indent.is_none() && self.eat_anywhere(spelling)
    }

    pub fn expect(&mut self, spelling: &str) -> Result<()> {
        if self.eat(spelling) { Ok(()) } else { Err(self.fault(&format!("expected `{spelling}`"))) }
    }

    pub fn fault(&self, message: &str) -> Diagnostic {
        (self.locate)(self.peek().range(), message)
    }

    pub(super) fn unexpected(&self) -> Diagnostic {
        match self.peek().kind {
            Kind::End => self.fault("unexpected end"),
            Kind::Quoted => self.fault("strings are not supported"),
            _ => self.fault(&format!("unexpected `{:.30}`", self.peek().text)),
        }
    }

    pub(super) fn finish<T>(&self, value: T) -> Result<T> {
        if self.peek().kind == Kind::End { Ok(value) } else { Err(self.unexpected()) }
    }

    pub(super) fn is_keyword(&self, word: &str) -> bool {
        if self.dialect == Dialect::Kernel { KERNEL_KEYWORDS.contains(&word) } else { KEYWORDS.contains(&word) }
    }

    pub fn name(&mut self) -> Result<Name> {
        let token = self.peek();
        if token.kind != Kind::Word || self.is_keyword(token.text) {
            return Err(if self.dialect == Dialect::Kernel {
                self.fault("expected a name")
            } else {
                self.unexpected()
            });
        }
        let name = token.text.into();
        self.advance();
        Ok(name)
    }

    /// At the start of a statement: whether it stands inside another.
    pub(super) fn is_in_suite(&self) -> bool {
        self.nesting > 0
    }

    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.nesting += 1;
        if self.nesting > MOST_NESTING {
            return Err(self.fault(&format!("more than {MOST_NESTING} levels of nesting")));
        }
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    pub fn expression(&mut self) -> Result<Expr> {
        Ok(self.conditional()?.expr)
    }

    /// `lambda old, new: value`, perhaps in brackets.
    pub(super) fn lambda(&mut self) -> Result<(Name, Name, Expr)> {
        if self.eat_anywhere("(") {
            let lambda = self.nested(Self::lambda)?;
            return self.expect(")").map(|()| lambda);
        }
        if !self.eat_anywhere("lambda") {
            return Err(self.fault("expected `lambda`"));
        }
        let old = self.name()?;
        self.expect(",")?;
        let new = self.name()?;
        self.expect(":")?;
        Ok((old, new, self.expression()?))
    }

    /// The operator that stands between operands with this spelling.
    pub(super) fn infix(&self, spelling: &str) -> Option<BinaryOp> {
        use BinaryOp::*;
        let is_kernel = self.dialect == Dialect::Kernel;
        let floors = is_kernel || self.dialect == Dialect::Symbolic(Generation::Dace1);
        Some(match spelling {
            "+" => Add,
            "-" => Sub,
            "*" => Mul,
            "/" => Div,
            "//" => FloorDiv,
            "%" if floors => Mod,
            "mod" if is_kernel => Mod,
            "%" => Rem,
            "**" => Pow,
            "&" => BitAnd,
            "|" => BitOr,
            "^" => BitXor,
            "<<" => Shl,
            ">>" => Shr,
            "==" => Eq,
            "is" if !is_kernel => Eq,
            "!=" => Ne,
            "<" => Lt,
            "<=" => Le,
            ">" => Gt,
            ">=" => Ge,
            "and" => And,
            "or" => Or,
            _ => return None,
        })
    }

    pub(super) fn above(&self, height: usize, expr: Expr) -> Result<Tree> {
        if height >= MOST_HEIGHT {
            return Err(self.fault(&format!("a chain of more than {MOST_HEIGHT} operators")));
        }
        Ok(Tree { expr, height: height + 1 })
    }

    pub(super) fn conditional(&mut self) -> Result<Tree> {
        let value = self.operators(0)?;
        if !self.eat("if") {
            return Ok(value);
        }
        let condition = self.operators(0)?;
        self.expect("else")?;
        let otherwise = self.nested(Self::conditional)?;
        let height = value.height.max(condition.height).max(otherwise.height);
        self.above(height, Expr::select(condition.expr, value.expr, otherwise.expr))
    }

    pub(super) fn operators(&mut self, at_least: u8) -> Result<Tree> {
        // In a kernel, comparisons chain. This is the operand that the next would share with the last.
        let (mut left, mut compared) = (self.prefixed()?, None);
        while let Some(mut op) = self.infix(self.peek().text).filter(|_| self.peek().indent.is_none()) {
            let level = op.infix().or(BinaryOp::Mod.infix()).map_or(0, |(_, level)| level);
            if level < at_least {
                break;
            }
            if !self.eat("is") {
                self.advance();
            } else if self.eat("not") {
                op = BinaryOp::Ne;
            }
            let right = match op {
                BinaryOp::Pow => self.nested(|parser| parser.operators(SIGN))?,
                _ => self.operators(level + 1)?,
            };
            let chains = self.dialect == Dialect::Kernel && level == COMPARISON;
            let expr = match std::mem::replace(&mut compared, chains.then(|| right.expr.clone())).filter(|_| chains) {
                Some(middle) => {
                    Expr::binary(BinaryOp::And, left.expr, Expr::binary(op, self.repeated(middle)?, right.expr))
                }
                None => Expr::binary(op, left.expr, right.expr),
            };
            left = self.above(left.height.max(right.height), expr)?;
        }
        Ok(left)
    }

    /// An operand that stands once in the text, and twice in what that means.
    fn repeated(&mut self, operand: Expr) -> Result<Expr> {
        self.grow_by(size(&operand)).map(|()| operand)
    }

    pub(super) fn grow_by(&mut self, growth: usize) -> Result<()> {
        self.growth_left = self.growth_left.checked_sub(growth).ok_or_else(|| self.fault("too large an expression"))?;
        Ok(())
    }

    fn prefixed(&mut self) -> Result<Tree> {
        let (op, level) = match self.peek().text {
            "not" => (Some(UnaryOp::Not), NOT),
            "!" => (Some(UnaryOp::Not), SIGN),
            "-" => (Some(UnaryOp::Neg), SIGN),
            "~" => (Some(UnaryOp::BitNot), SIGN),
            "+" => (None, SIGN),
            _ if self.dialect == Dialect::Kernel => return self.kernel_operand(),
            _ => return self.postfixed(),
        };
        self.advance();
        let Tree { expr, height } = self.nested(|parser| parser.operators(level))?;
        let expr = match (op, expr) {
            (None, expr) => expr,
            (Some(op), expr) if self.dialect == Dialect::Kernel => Expr::unary(op, expr),
            (Some(UnaryOp::Neg), Expr::Int(value)) => Expr::Int(value.wrapping_neg()),
            (Some(UnaryOp::Neg), Expr::Float(value)) => Expr::float(-value.get()),
            (Some(UnaryOp::Neg), Expr::Cast(Scalar::U64, bits)) if *bits == Expr::Int(i64::MIN) => *bits,
            (Some(op), expr) => Expr::unary(op, expr),
        };
        self.above(height, expr)
    }

    fn postfixed(&mut self) -> Result<Tree> {
        let mut tree = self.atom()?;
        while self.peek().indent.is_none() && matches!(self.peek().text, "(" | "[" | ".") {
            tree = self.postfix(tree)?;
        }
        Ok(tree)
    }

    fn postfix(&mut self, Tree { expr, height }: Tree) -> Result<Tree> {
        if self.eat("(") {
            let (arguments, inner) = self.nested(|parser| parser.arguments(")"))?;
            // A call may become a chain of its arguments, or a few operators.
            let tree = self.above(height.max(inner) + arguments.positional.len() + 1, Expr::None)?;
            Ok(Tree { expr: self.call(expr, arguments)?, ..tree })
        } else if self.eat("[") {
            let (indices, inner) = self.nested(Self::indices)?;
            self.above(height.max(inner), Expr::Index(Box::new(expr), indices))
        } else {
            self.advance();
            let member = self.name()?;
            let constant = calls::module_constant(&expr, &member);
            self.above(height, constant.unwrap_or_else(|| Expr::Member(Box::new(expr), member)))
        }
    }

    /// What follows `[`. Older Pythons print several indices as a tuple in brackets of its own.
    fn indices(&mut self) -> Result<(Vec<Expr>, usize)> {
        let is_tuple = self.at_tuple() && self.eat("(");
        let (Arguments { positional, keywords }, height) = self.arguments(if is_tuple { ")" } else { "]" })?;
        if is_tuple {
            self.expect("]")?;
        }
        if positional.is_empty() || !keywords.is_empty() {
            return Err(self.fault("expected indices"));
        }
        Ok((positional, height))
    }

    /// Whether a bracket opens here that holds a comma of its own.
    pub(super) fn at_tuple(&self) -> bool {
        let mut depth = 0;
        self.peek().text == "("
            && self.tokens[self.position..].iter().find_map(|token| {
                depth += i32::from(matches!(token.text, "(" | "[")) - i32::from(matches!(token.text, ")" | "]"));
                (depth == 0 || (depth == 1 && token.text == ",")).then_some(depth == 1)
            }) == Some(true)
    }

    pub(super) fn arguments(&mut self, close: &str) -> Result<(Arguments, usize)> {
        let (mut arguments, mut height) = (Arguments::default(), 0);
        while !self.eat(close) {
            let is_keyword = self.tokens.get(self.position + 1).is_some_and(|next| next.text == "=");
            let keyword = if is_keyword { Some(self.name()?).filter(|_| self.eat("=")) } else { None };
            let value = self.conditional()?;
            height = height.max(value.height);
            match keyword {
                Some(keyword) => arguments.keywords.push((keyword, value.expr)),
                None => arguments.positional.push(value.expr),
            }
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok((arguments, height))
    }

    pub(super) fn atom(&mut self) -> Result<Tree> {
        if self.eat_anywhere("(") {
            let inner = self.nested(Self::conditional)?;
            self.expect(")")?;
            return match token::suffix_type(self.peek().text).filter(|_| self.dialect.is_symbolic()) {
                Some(ty) => {
                    self.advance();
                    self.above(inner.height, inner.expr.cast(ty))
                }
                None => Ok(inner),
            };
        }
        let token = self.peek();
        let expr = match &token.kind {
            Kind::Number(number) => number.clone(),
            Kind::Quoted if matches!(self.dialect, Dialect::Python(_)) => Expr::Text(
                token::unquoted(token.text).ok_or_else(|| self.fault("a string has a malformed escape"))?.into(),
            ),
            Kind::Symbol => Expr::name(token.text.trim_start_matches('$')),
            Kind::Word if !KEYWORDS.contains(&token.text) => self.word(token.text),
            _ => return Err(self.unexpected()),
        };
        self.advance();
        Ok(Tree { expr, height: 0 })
    }

    fn word(&self, word: &str) -> Expr {
        let symbolic = self.dialect.is_symbolic();
        // Where symbols are marked with `$`, the bare letters are SymPy's constants.
        let marked = || self.dialect == Dialect::Symbolic(Generation::Dace2) && self.text.contains('$');
        match word {
            "True" | "true" => Expr::Bool(true),
            "False" | "false" => Expr::Bool(false),
            "None" | "NoneSymbol" | "nullptr" => Expr::None,
            "inf" | "INFINITY" => Expr::float(f64::INFINITY),
            "oo" if symbolic => Expr::float(f64::INFINITY),
            "nan" | "NAN" => Expr::float(f64::NAN),
            "M_PI" => Expr::float(std::f64::consts::PI),
            "pi" if marked() => Expr::float(std::f64::consts::PI),
            "E" if marked() => Expr::float(std::f64::consts::E),
            "I" if marked() => Expr::Imaginary(Float::new(1.0)),
            _ => Expr::name(word),
        }
    }
}
