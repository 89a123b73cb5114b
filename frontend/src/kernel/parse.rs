//! The statements of a kernel: domains, declarations, macros, instructions and the blocks around them.

use super::text::Span;
use super::{Action, Instruction, Names};
use indexmap::IndexMap;
use offlow_core::expr::{BinaryOp, UnaryOp};
use offlow_core::parse::{self, Kind};
use offlow_core::{Diagnostic, Expr, Fault, Name, Result, Scalar};
use std::ops::{Deref, DerefMut};

/// Everything that walks an expression does so recursively.
pub(super) const MOST_HEIGHT: usize = 200;
const MOST_BLOCKS: usize = 64;

/// What the text says, before anything is inferred.
#[derive(Default)]
pub(super) struct Parsed {
    pub inames: IndexMap<Name, Span>,
    /// Comparisons.
    pub domain: Vec<(Expr, Span)>,
    pub declarations: IndexMap<Name, Declaration>,
    pub macros: IndexMap<Name, (Vec<Name>, Expr)>,
    /// Their dependencies are patterns, and `*` turns off those that are inferred. Their ids may be empty.
    pub instructions: Vec<Instruction>,
}

pub(super) struct Declaration {
    pub is_temporary: bool,
    pub dtype: Option<Scalar>,
    pub shape: Option<Vec<Expr>>,
    pub span: Span,
}

/// An open `for` or `if`.
struct Block {
    inames: Names,
    conditions: Vec<Expr>,
    /// The last condition may still be followed by `elif` or `else`.
    takes_else: bool,
    span: Span,
}

/// Adds statements to the parser of expressions.
struct Parser<'a> {
    whole: Span,
    inner: parse::Parser<'a>,
}

impl<'a> Deref for Parser<'a> {
    type Target = parse::Parser<'a>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl DerefMut for Parser<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inner
    }
}

pub(super) fn height(expr: &Expr) -> usize {
    1 + expr.children().into_iter().map(height).max().unwrap_or(0)
}

/// Comparisons joined by `and`, as in a domain.
pub(super) fn constraints(origin: &str, text: &str) -> Result<Vec<(Expr, Span)>> {
    let mut parser = Parser::new(origin, text)?;
    parser.tokens.retain(|token| token.text != ";");
    let constraints = if parser.peek().kind == Kind::End { vec![] } else { parser.constraints()? };
    if parser.peek().kind == Kind::End { Ok(constraints) } else { Err(parser.expected("`and`")) }
}

impl Parsed {
    pub fn add(&mut self, origin: &str, text: &str) -> Result<()> {
        let (mut parser, mut blocks) = (Parser::new(origin, text)?, vec![]);
        while parser.peek().kind != Kind::End {
            if parser.peek().text == ";" {
                parser.advance();
            } else if parser.peek().text == "{" || parser.peek().text == "[" {
                parser.domain(self)?;
            } else {
                parser.statement(self, &mut blocks)?;
                if parser.peek().kind != Kind::End && parser.peek().text != ";" {
                    return Err(parser.expected("the end of the line"));
                }
            }
        }
        blocks.pop().map_or(Ok(()), |open| Err(open.span.fault(Fault::Syntax, "this block has no `end`")))
    }

    fn declare(&mut self, name: Name, declaration: Declaration) -> Result<()> {
        let span = declaration.span.clone();
        match self.declarations.insert(name.clone(), declaration) {
            Some(_) => Err(span.word(&name).invalid(format!("`{name}` is declared twice"))),
            None => Ok(()),
        }
    }
}

impl<'a> Parser<'a> {
    fn new(origin: &str, text: &'a str) -> Result<Self> {
        let whole = Span::whole(origin, text);
        let place = whole.clone();
        let locate = move |range, message: &str| place.part(range).fault(Fault::Syntax, message);
        let inner = parse::Parser::for_kernel(text, Box::new(locate))?;
        // Names go into C++ as they are.
        for word in inner.tokens.iter().filter(|token| token.kind == Kind::Word) {
            let refuse = |message| Err(whole.part(word.range()).fault(Fault::Syntax, message));
            if word.text.starts_with("__") {
                return refuse("names that begin with two underscores are reserved");
            } else if !word.text.is_ascii() {
                return refuse("a name holds only ASCII letters, digits and underscores");
            }
        }
        Ok(Self { whole, inner })
    }

    fn expression(&mut self) -> Result<Expr> {
        self.not_too_high(parse::Parser::expression)
    }

    fn side(&mut self) -> Result<Expr> {
        self.not_too_high(parse::Parser::side)
    }

    fn not_too_high(&mut self, read: fn(&mut parse::Parser<'a>) -> Result<Expr>) -> Result<Expr> {
        let (first, expr) = (self.position, read(self)?);
        if height(&expr) > MOST_HEIGHT {
            let fault = self.since(first).fault(Fault::Syntax, "this expression is too long");
            return Err(fault.help("give parts of it to temporaries"));
        }
        Ok(expr)
    }

    fn expected(&self, what: &str) -> Diagnostic {
        self.fault(&format!("expected {what}"))
    }

    /// From the token at `first` to the last that was taken.
    fn since(&self, first: usize) -> Span {
        let last = &self.tokens[self.position.saturating_sub(1).max(first)];
        self.whole.part(self.tokens[first].offset..last.range().end)
    }

    fn separated<T>(&mut self, separator: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `[n] -> {[i, j]: 0 <= i, j < n}`, where the first list is optional.
    fn domain(&mut self, parsed: &mut Parsed) -> Result<()> {
        let first = self.position;
        if self.eat("[") {
            self.list("]")?;
            self.expect("->")?;
        }
        self.expect("{")?;
        let has_inames = self.eat("[") && !self.eat("]");
        let inames = if has_inames { self.separated(",", |parser| parser.name())? } else { vec![] };
        if has_inames {
            self.expect("]")?;
        }
        if self.eat(":") && self.peek().text != "}" {
            parsed.domain.extend(self.constraints()?);
        }
        if !self.eat("}") {
            return Err(self.expected("`and` or `}`"));
        }
        for name in inames {
            let span = self.since(first).word(&name);
            if parsed.inames.insert(name.clone(), span.clone()).is_some() {
                return Err(span.invalid(format!("the iname `{name}` is declared twice")));
            }
        }
        Ok(())
    }

    fn constraints(&mut self) -> Result<Vec<(Expr, Span)>> {
        self.implies_products = true;
        let chains = self.separated("and", Self::chain);
        self.implies_products = false;
        Ok(chains?.concat())
    }

    fn chain(&mut self) -> Result<Vec<(Expr, Span)>> {
        use BinaryOp::{Eq, Ge, Gt, Le, Lt};
        let (first, mut comparisons) = (self.position, vec![]);
        let mut left = self.separated(",", Self::side)?;
        let signs = [("<", Lt), ("<=", Le), (">", Gt), (">=", Ge), ("=", Eq), ("==", Eq)];
        while let Some((_, op)) = signs.into_iter().find(|(sign, _)| self.eat(sign)) {
            let right = self.separated(",", Self::side)?;
            if comparisons.len() + left.len() * right.len() > MOST_HEIGHT {
                return Err(self.fault("this chain of comparisons is too long"));
            }
            comparisons.extend(left.iter().flat_map(|a| right.iter().map(|b| Expr::binary(op, a.clone(), b.clone()))));
            left = right;
        }
        if comparisons.is_empty() {
            return Err(self.expected("`<`, `<=`, `=`, `>=` or `>`"));
        }
        Ok(comparisons.into_iter().map(|comparison| (comparison, self.since(first))).collect())
    }

    fn statement(&mut self, parsed: &mut Parsed, blocks: &mut Vec<Block>) -> Result<()> {
        let (first, keyword) = (self.position, self.peek().text);
        match keyword {
            "for" | "if" if blocks.len() == MOST_BLOCKS => return Err(self.fault("blocks are nested too deeply")),
            "for" | "if" => {
                self.advance();
                let (inames, conditions) = match keyword {
                    "for" => (self.separated(",", |parser| parser.name())?.into_iter().collect(), vec![]),
                    _ => (Names::new(), vec![self.expression()?]),
                };
                blocks.push(Block { inames, conditions, takes_else: keyword == "if", span: self.since(first) });
            }
            "elif" | "else" => {
                let open = blocks.last_mut().filter(|block| block.takes_else && block.conditions.len() < MOST_BLOCKS);
                let open = open.ok_or_else(|| self.fault("there is no `if` for this to follow"))?;
                self.advance();
                let failed = open.conditions.pop().map(|condition| Expr::unary(UnaryOp::Not, condition));
                open.takes_else = keyword == "elif";
                open.conditions
                    .extend(failed.into_iter().chain(open.takes_else.then(|| self.expression()).transpose()?));
            }
            "end" => {
                blocks.pop().ok_or_else(|| self.fault("there is no block for this to end"))?;
                self.advance();
            }
            _ if self.ahead(1).text == ":" => {
                let name = self.name()?;
                self.advance();
                let dtype = if self.peek().text == "[" { None } else { self.dtype()? };
                let shape = self.eat("[").then(|| self.list("]")).transpose()?;
                parsed.declare(name, Declaration { is_temporary: false, dtype, shape, span: self.since(first) })?;
            }
            _ => {
                let Some(action) = self.action(parsed)? else { return Ok(()) };
                let mut instruction = Instruction {
                    id: Name::default(),
                    action,
                    conditions: blocks.iter().flat_map(|block| block.conditions.clone()).collect(),
                    inames: blocks.iter().flat_map(|block| block.inames.clone()).collect(),
                    dependencies: Names::new(),
                    is_unique: false,
                    is_atomic: false,
                    span: self.since(first),
                };
                self.options(&mut instruction)?;
                parsed.instructions.push(Instruction { span: self.since(first), ..instruction });
            }
        }
        Ok(())
    }

    /// `None` for `auto`.
    fn dtype(&mut self) -> Result<Option<Scalar>> {
        let dtype = match self.peek().text {
            "auto" => None,
            "float" => Some(Scalar::F32),
            "double" => Some(Scalar::F64),
            "int" => Some(Scalar::I32),
            other => Some(other.parse().map_err(|_| self.expected("a type, such as `float64` or `int32`"))?),
        };
        self.advance();
        Ok(dtype)
    }

    /// `None` for the definition of a macro.
    fn action(&mut self, parsed: &mut Parsed) -> Result<Option<Action>> {
        let first = self.position;
        if self.eat("...") {
            let kinds = [("gbarrier", Action::Barrier), ("lbarrier", Action::Nothing), ("nop", Action::Nothing)];
            let action = kinds.into_iter().find(|(word, _)| self.eat(word)).map(|(_, action)| Some(action));
            return action.ok_or_else(|| self.expected("`gbarrier`, `lbarrier` or `nop`"));
        }
        if self.eat("<") {
            let dtype = if self.peek().text == ">" { None } else { self.dtype()? };
            self.expect(">")?;
            let (name, span) = (self.name()?, self.since(first));
            self.position -= 1;
            parsed.declare(name, Declaration { is_temporary: true, dtype, shape: None, span })?;
        }
        let (start, target) = (self.position, self.not_too_high(parse::Parser::operand)?);
        let span = self.since(start);
        if self.eat(":=") {
            let (name, parameters) = match &target {
                Expr::Call(name, parameters) => {
                    (name.to_string().into(), parameters.iter().map(|it| it.as_name().cloned()).collect())
                }
                other => (other.as_name().cloned().unwrap_or_default(), other.as_name().map(|_| vec![])),
            };
            let parameters =
                parameters.ok_or_else(|| span.fault(Fault::Syntax, "a macro's parameters are plain names"))?;
            return match parsed.macros.insert(name.clone(), (parameters, self.expression()?)) {
                Some(_) => Err(span.invalid(format!("the macro `{name}` is defined twice"))),
                None => Ok(None),
            };
        }
        if !matches!(target, Expr::Name(_) | Expr::Index(..)) {
            return Err(span.fault(Fault::Syntax, "only a variable or an element can be assigned to"));
        }
        let updates = [("+=", BinaryOp::Add), ("-=", BinaryOp::Sub), ("*=", BinaryOp::Mul)];
        let value = match updates.into_iter().find(|(sign, _)| self.eat(sign)) {
            Some((_, op)) => Expr::binary(op, target.clone(), self.expression()?),
            None => self.expect("=").and_then(|()| self.expression())?,
        };
        Ok(Some(Action::Assign { target, value }))
    }

    /// `{id=a, dep=b:c*, inames=i:j, unique, atomic}`
    fn options(&mut self, instruction: &mut Instruction) -> Result<()> {
        if !self.eat("{") {
            return Ok(());
        }
        while !self.eat("}") {
            let Some(key) = ["id", "dep", "inames", "unique", "atomic"].into_iter().find(|key| self.eat(key)) else {
                return Err(self.expected("`id`, `dep`, `inames`, `unique` or `atomic`"));
            };
            if !matches!(key, "unique" | "atomic") {
                self.expect("=")?;
            }
            match key {
                "id" => instruction.id = self.name()?,
                "inames" => instruction.inames.extend(self.separated(":", |parser| parser.name())?),
                "dep" => {
                    let is_final = self.eat("*");
                    instruction.dependencies.extend(is_final.then(|| "*".into()));
                    if !is_final || self.peek().kind == Kind::Word {
                        instruction.dependencies.extend(self.separated(":", Self::pattern)?);
                    }
                }
                "unique" => instruction.is_unique = true,
                _ => instruction.is_atomic = true,
            }
            if !self.eat(",") && self.peek().text != "}" {
                return Err(self.expected("`,` or `}`"));
            }
        }
        Ok(())
    }

    fn pattern(&mut self) -> Result<Name> {
        let name = self.name()?;
        Ok(if self.eat("*") { format!("{name}*").into() } else { name })
    }
}
