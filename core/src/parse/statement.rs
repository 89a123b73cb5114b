//! The statements of Python tasklets.

use super::calls::{scalar_named, unqualified};
use super::expression::{Lambda, Parser};
use super::token::Kind;
use crate::expr::{Function, Statement};
use crate::{DataType, Expr, Name, Result};

/// Functions of one or two values that write two results to their last arguments.
const WRITERS: [(&str, usize, [&str; 2]); 4] = [
    ("py_divmod", 2, ["a // b", "py_mod(a, b)"]),
    ("cpp_divmod", 2, ["a / b", "a % b"]),
    ("np_modf", 1, ["trunc(a)", "copysign(0 if isinf(a) else a - trunc(a), a)"]),
    ("np_frexp", 1, ["ldexp(a, -b)", "b"]),
];

/// The exponent that `frexp` gives. The last term mends a logarithm that was rounded up to a whole number.
pub(super) const EXPONENT: &str =
    "int32(floor(log2(abs(a)))) + (abs(ldexp(a, -int32(floor(log2(abs(a)))))) >= 1) if isfinite(a) and a != 0 else 0";

/// Begins the names of the locals that hold the right side of a chain of assignments.
const TEMPORARY: &str = "__value_";

/// Where a chain `a = b = x` ends in one of these names, gives `a` what `b` held before. Returns whether any did.
pub(crate) fn fetch_in_chains(code: &mut [Statement], fetched: &[Name]) -> bool {
    let mut changed = false;
    for position in 0..code.len() {
        let (before, [statement, ..]) = code.split_at_mut(position) else { break };
        match statement {
            Statement::Assign { target, value: Expr::Name(held), .. } if held.starts_with(TEMPORARY) => {
                let base = if let Expr::Index(base, _) = &*target { base } else { &*target };
                if !base.as_name().is_some_and(|name| fetched.contains(name)) {
                    continue;
                }
                for earlier in before {
                    if let Statement::Assign { value, .. } = earlier
                        && value.as_name() == Some(held)
                    {
                        (*value, changed) = (target.clone(), true);
                    }
                }
            }
            Statement::If { then, otherwise, .. } => {
                changed |= fetch_in_chains(then, fetched) | fetch_in_chains(otherwise, fetched)
            }
            Statement::While { body, .. } | Statement::For { body, .. } => changed |= fetch_in_chains(body, fetched),
            _ => {}
        }
    }
    changed
}

impl Parser<'_> {
    /// The lines that are indented like the next one.
    pub(super) fn block(&mut self) -> Result<Vec<Statement>> {
        let indent = self.peek().indent.unwrap_or(0);
        let mut body = vec![];
        while self.peek().kind != Kind::End && self.peek().indent == Some(indent) {
            if self.eat_anywhere("if") {
                body.push(self.branch(indent)?);
            } else if self.eat_anywhere("while") {
                body.push(Statement::While { condition: self.expression()?, body: self.suite(indent)? });
            } else if self.eat_anywhere("for") {
                body.push(self.counted(indent)?);
            } else {
                body.extend(self.line()?);
            }
        }
        if self.peek().indent.is_some_and(|next| next > indent) {
            return Err(self.fault("unexpected indentation"));
        }
        Ok(body)
    }

    /// A colon, and the body of a statement at `indent`.
    fn suite(&mut self, indent: usize) -> Result<Vec<Statement>> {
        self.expect(":")?;
        match self.peek().indent {
            None => self.nested(Self::line),
            Some(inner) if inner > indent => self.nested(Self::block),
            Some(_) => Err(self.fault("expected an indented block")),
        }
    }

    fn branch(&mut self, indent: usize) -> Result<Statement> {
        let (condition, then) = (self.expression()?, self.suite(indent)?);
        let aligned = self.peek().indent == Some(indent);
        let otherwise = if aligned && self.eat_anywhere("elif") {
            vec![self.nested(|parser| parser.branch(indent))?]
        } else if aligned && self.eat_anywhere("else") {
            self.suite(indent)?
        } else {
            vec![]
        };
        Ok(Statement::If { condition, then, otherwise })
    }

    fn counted(&mut self, indent: usize) -> Result<Statement> {
        let variable = self.name()?;
        self.expect("in")?;
        let bounds = match self.expression()? {
            Expr::Call(Function::Other(name), bounds) if name == "range" => bounds,
            _ => vec![],
        };
        let (start, end, step) = match bounds.as_slice() {
            [end] => (Expr::Int(0), end.clone(), Expr::Int(1)),
            [start, end] => (start.clone(), end.clone(), Expr::Int(1)),
            [start, end, step] => (start.clone(), end.clone(), step.clone()),
            _ => return Err(self.fault("a loop can only run over `range(...)`")),
        };
        Ok(Statement::For { variable, start, end, step, body: self.suite(indent)? })
    }

    fn line(&mut self) -> Result<Vec<Statement>> {
        let mut body = self.simple()?;
        while self.eat(";") && self.peek().indent.is_none() {
            body.extend(self.simple()?);
        }
        if self.peek().indent.is_none() { Err(self.unexpected()) } else { Ok(body) }
    }

    fn simple(&mut self) -> Result<Vec<Statement>> {
        if self.peek().kind == Kind::Quoted || self.peek().text == "pass" {
            self.advance();
            return Ok(vec![]);
        } else if self.eat_anywhere("break") {
            return Ok(vec![Statement::Break]);
        } else if self.eat_anywhere("continue") {
            return Ok(vec![Statement::Continue]);
        }
        let ahead = [1, 2, 3].map(|count| self.ahead(count).text);
        if matches!(ahead, ["=", "lambda", _] | ["=", "(", "lambda"]) {
            return self.lambda_definition().map(|()| vec![]);
        }
        let mut sides = vec![self.tuple()?];
        while self.eat("=") {
            sides.push(self.tuple()?);
        }
        let mut values = sides.pop().unwrap_or_default();
        if !sides.is_empty() {
            return self.assignments(sides, values);
        }
        let only = values.pop().filter(|_| values.is_empty()).ok_or_else(|| self.fault("expected `=`"))?;
        if self.eat(":") {
            return self.declaration(only).map(|declaration| vec![declaration]);
        }
        let augmented = self.peek().text.strip_suffix('=').and_then(|spelling| self.infix(spelling));
        if let Some(op) = augmented {
            self.advance();
            let value = Expr::binary(op, only.clone(), self.expression()?);
            return self.assignments(vec![vec![only]], vec![value]);
        }
        self.effect(only)
    }

    /// `f = lambda a, b: value`. Each later call is replaced by the value.
    fn lambda_definition(&mut self) -> Result<()> {
        if self.is_in_suite() {
            return Err(self.fault("a `lambda` cannot be defined inside a branch or a loop"));
        }
        let name = self.name()?;
        self.expect("=")?;
        let is_bracketed = self.eat("(");
        self.expect("lambda")?;
        let mut parameters = vec![];
        while !self.eat(":") {
            parameters.push(self.name()?);
            self.eat(",");
        }
        let value = self.expression()?;
        self.lambdas.push(Lambda { name, parameters, value });
        if is_bracketed { self.expect(")") } else { Ok(()) }
    }

    fn tuple(&mut self) -> Result<Vec<Expr>> {
        let bracketed = self.at_tuple() && self.eat_anywhere("(");
        let mut items = vec![self.expression()?];
        while self.eat(",") && self.peek().text != ")" {
            items.push(self.expression()?);
        }
        if bracketed {
            self.expect(")")?;
        }
        Ok(items)
    }

    /// `a = b = x` and `a, b = x, y` go through temporaries.
    fn assignments(&mut self, sides: Vec<Vec<Expr>>, mut values: Vec<Expr>) -> Result<Vec<Statement>> {
        self.data.extend(sides.iter().flatten().filter_map(Expr::as_name).cloned());
        let mut body = vec![];
        if sides.len() > 1 || values.len() > 1 {
            for (position, value) in values.iter_mut().enumerate() {
                let temporary = format!("{TEMPORARY}{}_{position}", self.peek().offset);
                body.push(Statement::assign(&temporary, std::mem::replace(value, Expr::name(&temporary))));
            }
        }
        for targets in sides {
            let is_place = |target: &Expr| matches!(target, Expr::Name(_) | Expr::Index(..) | Expr::Member(..));
            if targets.len() != values.len() || !targets.iter().all(is_place) {
                return Err(self.fault("an assignment needs one name, element or member for each value"));
            }
            let assign = |(target, value)| Statement::Assign { target, declared: None, value };
            body.extend(targets.into_iter().zip(values.iter().cloned()).map(assign));
        }
        Ok(body)
    }

    fn declaration(&mut self, target: Expr) -> Result<Statement> {
        let annotation = self.expression()?;
        let (Expr::Name(name), Some(scalar)) = (&target, unqualified(&annotation).and_then(scalar_named)) else {
            return Err(self.fault("only a name can be declared, and only with a numeric type"));
        };
        let dtype = DataType::Scalar(scalar);
        self.data.push(name.clone());
        Ok(match self.eat("=") {
            true => Statement::Assign { target, declared: Some(dtype), value: self.expression()? },
            false => Statement::Declare { name: name.clone(), dtype },
        })
    }

    fn effect(&mut self, expr: Expr) -> Result<Vec<Statement>> {
        let Expr::Call(Function::Other(name), arguments) = &expr else { return Ok(vec![Statement::Evaluate(expr)]) };
        let writer = WRITERS.iter().find(|(known, inputs, _)| name == known && arguments.len() == inputs + 2);
        let Some((_, inputs, formulas)) = writer else { return Ok(vec![Statement::Evaluate(expr)]) };
        let (mut inputs, targets) = (arguments[..*inputs].to_vec(), arguments[*inputs..].to_vec());
        if name == "np_frexp" {
            inputs.push(self.formula(EXPONENT, &inputs)?);
        }
        let values = formulas.iter().map(|formula| self.formula(formula, &inputs)).collect::<Result<_>>()?;
        self.assignments(vec![targets], values)
    }
}
