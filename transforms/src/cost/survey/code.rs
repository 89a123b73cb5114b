//! Tasklets and expressions.

use super::conditions::choice;
use super::dataflow::Port;
use super::{Context, Survey, element_type, probes, within};
use crate::cost::table;
use crate::cost::work::{Access, Frame, Site, Work};
use offlow_core::expr::{BinaryOp, Code, Combiner, Statement, UnaryOp, typing};
use offlow_core::graph::{Node, NodeKind};
use offlow_core::{Expr, Name, Range, Scalar, parse};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy)]
struct Value {
    dtype: Scalar,
    /// The flops on the longest chain to it, within its site.
    depth: i64,
    /// It is made of literals, symbols and loop variables alone.
    is_index: bool,
}

/// The state of a walk through one tasklet.
struct Walk<'s, 'a> {
    survey: &'s mut Survey<'a>,
    ports: Vec<Port>,
    locals: BTreeMap<Name, Value>,
    counters: Vec<usize>,
    /// Outside tasklets there is no place for a probe, so every arm counts.
    is_flat: bool,
}

/// Straight code, and the conditional parts that hang off it.
#[derive(Default)]
struct Stretch {
    site: Site,
    parts: Vec<Work>,
    /// The statements so far, with probes.
    code: Vec<Statement>,
}

impl<'a> Survey<'a> {
    fn walk(&mut self, ports: Vec<Port>, is_flat: bool) -> Walk<'_, 'a> {
        let local = |port: &Port| (port.connector.clone(), Value { dtype: port.dtype, depth: 0, is_index: false });
        Walk { survey: self, locals: ports.iter().map(local).collect(), ports, counters: vec![], is_flat }
    }

    pub(super) fn flat_site<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, context: &Context<'_>) -> Site {
        let (mut walk, mut stretch) = (self.walk(vec![], true), Stretch::default());
        exprs.into_iter().for_each(|expr| _ = walk.expr(expr, &mut stretch, context));
        stretch.site
    }

    /// Notes one combination of a new value with an old one, and returns its depth.
    pub(super) fn combination(
        &mut self,
        site: &mut Site,
        combiner: &Combiner,
        dtype: Scalar,
        context: &Context<'_>,
    ) -> i64 {
        match combiner {
            Combiner::Known(reduction) => self.operation(site, table::of_binary(reduction.operator()), dtype, context),
            Combiner::Custom { old, new, value } => {
                let (mut walk, mut stretch) =
                    (self.walk(vec![], true), Stretch { site: std::mem::take(site), ..Stretch::default() });
                walk.locals.extend([old, new].map(|name| (name.clone(), Value { dtype, depth: 0, is_index: false })));
                let depth = walk.expr(value, &mut stretch, context).depth;
                *site = stretch.site;
                depth
            }
        }
    }

    /// Returns the counters that its probes need connected.
    pub(super) fn tasklet(
        &mut self,
        node: &mut Node,
        ports: Vec<Port>,
        mut context: Context<'_>,
    ) -> (Work, Vec<usize>) {
        let mut shadowed: BTreeSet<_> = node.bound_names().into_iter().cloned().collect();
        let NodeKind::Tasklet(tasklet) = &mut node.kind else { return (Work::NOTHING, vec![]) };
        let read = ports.iter().filter(|port| !port.is_output);
        let known: Vec<_> =
            read.filter_map(|it| Some((it.connector.clone(), context.values.get(&it.memlet.data)?.clone()))).collect();
        shadowed.extend(ports.iter().map(|port| port.connector.clone()));
        context.forget(&shadowed);
        context.values.extend(known);

        let body = match &tasklet.code {
            Code::Python(body) => Some(body.clone()),
            Code::Cpp(text) => {
                self.table.cost(&tasklet.label, Scalar::F64).is_none().then(|| plain_cpp(text)).flatten()
            }
            Code::Unsupported { .. } => None,
        };
        let (mut walk, mut stretch) = (self.walk(ports, !matches!(tasklet.code, Code::Python(_))), Stretch::default());
        for at in 0..walk.ports.len() {
            let Port { memlet, is_output, .. } = &walk.ports[at];
            let is_once = memlet.subset.is_point() && !(*is_output && memlet.dynamic);
            if body.is_none() || (is_once && !is_output) {
                walk.touch(at, 0, &mut stretch.site, &context);
            }
        }
        let Some(body) = body else {
            stretch.site.depth = walk.survey.operation(&mut stretch.site, tasklet.label.clone(), Scalar::F64, &context);
            return (self.add(stretch.site), vec![]);
        };
        walk.statements(body, &mut stretch, &mut context);
        for at in 0..walk.ports.len() {
            let Port { connector, memlet, is_output, .. } = &walk.ports[at];
            if *is_output && memlet.subset.is_point() && !memlet.dynamic {
                walk.touch(at, walk.locals[connector].depth, &mut stretch.site, &context);
            }
        }
        let counters = walk.counters;
        if !counters.is_empty() {
            tasklet.code = Code::Python(probes::around(stretch.code, &counters));
        }
        stretch.parts.push(self.add(stretch.site));
        (Work::sequence(stretch.parts), counters)
    }
}

/// C++ that is only a list of assignments, as Python.
fn plain_cpp(text: &str) -> Option<Vec<Statement>> {
    const TYPES: [&str; 9] = ["const", "auto", "double", "float", "int", "long", "bool", "unsigned", "size_t"];
    let lines: Vec<_> = text.lines().map(|line| line.split("//").next().unwrap_or_default()).collect();
    let text = lines.join(" ").replace("std::", "");
    let bare = |statement: &str| {
        statement.split_whitespace().skip_while(|word| TYPES.contains(word)).collect::<Vec<_>>().join(" ")
    };
    let body = parse::statements(&text.split(';').map(bare).collect::<Vec<_>>().join("\n")).ok()?;
    body.iter().all(|statement| matches!(statement, Statement::Assign { .. } | Statement::Evaluate(_))).then_some(body)
}

fn may_leave(statement: &Statement, counts: fn(&Statement) -> bool) -> bool {
    match statement {
        Statement::If { then, otherwise, .. } => then.iter().chain(otherwise).any(|inner| may_leave(inner, counts)),
        _ => counts(statement),
    }
}

impl Walk<'_, '_> {
    /// One element through a port, at the end of a chain of this depth.
    fn touch(&mut self, port: usize, depth: i64, site: &mut Site, context: &Context<'_>) {
        let Port { memlet, is_output, dtype, traffic, .. } = &self.ports[port];
        site.traffic.extend(traffic.clone());
        if let Some(combiner) = memlet.wcr.as_ref().filter(|_| *is_output) {
            let step = self.survey.combination(site, combiner, *dtype, context);
            site.depth = site.depth.max(depth + step);
        }
    }

    /// The port of a connector whose elements move each time that the code names them.
    fn port_on_demand(&self, name: &Expr, is_output: bool) -> Option<usize> {
        self.ports.iter().position(|port| {
            let is_once = port.memlet.subset.is_point() && !(is_output && port.memlet.dynamic);
            Some(&port.connector) == name.as_name() && port.is_output == is_output && !is_once
        })
    }

    /// A stretch with visits of its own. Returns its work, and its code.
    fn apart(
        &mut self,
        context: &Context<'_>,
        fill: impl FnOnce(&mut Self, &mut Stretch, &mut Context<'_>),
    ) -> (Work, Vec<Statement>) {
        let (mark, mut stretch) = (self.survey.unclaimed.len(), Stretch::default());
        let depths: Vec<_> =
            self.locals.iter_mut().map(|(name, it)| (name.clone(), std::mem::take(&mut it.depth))).collect();
        fill(self, &mut stretch, &mut context.clone());
        self.locals.values_mut().for_each(|local| local.depth = 0);
        depths.into_iter().for_each(|(name, depth)| _ = self.locals.entry(name).and_modify(|it| it.depth = depth));
        stretch.parts.push(self.survey.add(stretch.site));
        if let Some(counter) = self.survey.claim(mark, context) {
            self.counters.push(counter);
            stretch.code.insert(0, probes::increment(counter));
        }
        (Work::sequence(stretch.parts), stretch.code)
    }

    /// Walks two arms, and returns their code.
    fn arms(
        &mut self,
        condition: &Expr,
        stretch: &mut Stretch,
        context: &Context<'_>,
        mut fill: impl FnMut(&mut Self, usize, &mut Stretch, &mut Context<'_>),
    ) -> [Vec<Statement>; 2] {
        let decided = context.decide(condition);
        let inner = if decided.is_some() { context.clone() } else { context.uncertain() };
        let [then, otherwise] =
            [0, 1].map(|arm| self.apart(&inner, |walk, stretch, context| fill(walk, arm, stretch, context)));
        stretch.parts.push(choice(decided, then.0, otherwise.0));
        [then.1, otherwise.1]
    }

    fn statements(&mut self, body: Vec<Statement>, stretch: &mut Stretch, context: &mut Context<'_>) {
        let mut rest = body.into_iter();
        while let Some(statement) = rest.next() {
            let leaves = may_leave(&statement, |inner| matches!(inner, Statement::Break | Statement::Continue));
            let probed = self.statement(statement, stretch, context);
            stretch.code.push(probed);
            if leaves {
                let (work, code) =
                    self.apart(&context.uncertain(), |walk, stretch, it| walk.statements(rest.collect(), stretch, it));
                stretch.parts.push(work.within(Frame::Perhaps));
                return stretch.code.extend(code);
            }
        }
    }

    fn statement(&mut self, mut statement: Statement, stretch: &mut Stretch, context: &mut Context<'_>) -> Statement {
        let mut assigned = BTreeSet::new();
        assigned_names(&statement, &mut assigned);
        match &mut statement {
            Statement::Assign { target, declared, value } => {
                let result = self.expr(value, stretch, context);
                let base = if let Expr::Index(base, _) = target { &**base } else { &*target };
                if let Some(port) = self.port_on_demand(base, true) {
                    self.touch(port, result.depth, &mut stretch.site, context);
                }
                if let Expr::Name(name) = target {
                    let dtype = self
                        .locals
                        .get(name)
                        .map(|it| it.dtype)
                        .or(declared.as_ref().map(element_type))
                        .unwrap_or(result.dtype);
                    self.locals.insert(name.clone(), Value { dtype, is_index: false, ..result });
                    context.set(name, if dtype.is_integer() { value } else { &Expr::None });
                }
                return statement;
            }
            Statement::Declare { name, dtype } => {
                self.locals.insert(name.clone(), Value { dtype: element_type(dtype), depth: 0, is_index: false });
            }
            Statement::Evaluate(call) => _ = self.expr(call, stretch, context),
            Statement::If { condition, then, otherwise } => {
                self.expr(condition, stretch, context);
                let mut bodies = [std::mem::take(then), std::mem::take(otherwise)];
                [*then, *otherwise] = self.arms(condition, stretch, context, |walk, arm, stretch, context| {
                    walk.statements(std::mem::take(&mut bodies[arm]), stretch, context);
                });
            }
            Statement::While { condition, body } => {
                // The test moves into the body, where its probes can go.
                let test = Expr::unary(UnaryOp::Not, std::mem::replace(condition, Expr::Bool(true)));
                body.insert(0, Statement::If { condition: test, then: vec![Statement::Break], otherwise: vec![] });
                context.forget(&assigned);
                self.repetition(&Name::default(), None, body, stretch, context);
            }
            Statement::For { variable, start, end, step, body } => {
                let past = if step.simplified().as_int().is_some_and(|step| step < 0) { -1 } else { 1 };
                let range = Range { step: step.clone(), ..Range::inclusive(start.clone(), end.clone() - past.into()) };
                self.locals.insert(variable.clone(), Value { dtype: Scalar::I64, depth: 0, is_index: true });
                context.forget(&assigned);
                self.repetition(variable, Some(&range), body, stretch, context);
            }
            Statement::Break | Statement::Continue => {}
        }
        context.forget(&assigned);
        statement
    }

    fn repetition(
        &mut self,
        variable: &Name,
        range: Option<&Range>,
        body: &mut Vec<Statement>,
        stretch: &mut Stretch,
        context: &Context<'_>,
    ) {
        let mut inner = context.clone();
        let mut frames = self.survey.open(variable, range, false, &mut inner);
        if body.iter().any(|statement| may_leave(statement, |inner| *inner == Statement::Break)) {
            frames.push(Frame::Perhaps);
            inner.is_uncertain = true;
        }
        let (work, code) =
            self.apart(&inner, |walk, stretch, context| walk.statements(std::mem::take(body), stretch, context));
        *body = code;
        stretch.parts.push(within(work, frames));
    }

    fn expr(&mut self, expr: &Expr, stretch: &mut Stretch, context: &Context<'_>) -> Value {
        let literal = |dtype| Value { dtype, depth: 0, is_index: true };
        let (operation, operands, typing) = match expr {
            Expr::Bool(_) | Expr::Text(_) | Expr::None => return literal(Scalar::Bool),
            Expr::Int(value) => return literal(typing::integer_literal(*value)),
            Expr::Float(_) => return literal(Scalar::F64),
            Expr::Imaginary(_) => return literal(Scalar::C128),
            Expr::Name(_) | Expr::Index(..) | Expr::Member(..) => return self.load(expr, stretch, context),
            Expr::Unary(UnaryOp::Neg, a) if matches!(**a, Expr::Int(_) | Expr::Float(_)) => {
                return self.expr(a, stretch, context);
            }
            Expr::Cast(to, a) if a.names().is_empty() => return literal(*to),
            Expr::Struct(_, fields) => {
                let depth = fields.iter().map(|(_, field)| self.expr(field, stretch, context).depth).max();
                return Value { dtype: Scalar::F64, depth: depth.unwrap_or_default(), is_index: false };
            }
            Expr::Select(condition, a, b) => return self.select(condition, [a, b], stretch, context),
            Expr::Binary(BinaryOp::And, a, b) => return self.select(a, [b, &Expr::Bool(false)], stretch, context),
            Expr::Binary(BinaryOp::Or, a, b) => return self.select(a, [&Expr::Bool(true), b], stretch, context),
            Expr::Cast(to, a) => {
                let a = self.expr(a, stretch, context);
                if a.dtype == *to {
                    return a;
                }
                ("cast".into(), vec![a], typing::Typing { operands: a.dtype.max(*to), result: *to })
            }
            Expr::Unary(op, a) => {
                let a = self.expr(a, stretch, context);
                (table::of_unary(*op), vec![a], typing::unary(*op, a.dtype))
            }
            Expr::Binary(op, a, exponent) => {
                let (a, b) = (self.expr(a, stretch, context), self.expr(exponent, stretch, context));
                let keeps_type = *op == BinaryOp::Pow && typing::literal_power(exponent).is_some();
                (
                    table::of_binary(*op),
                    vec![a, b],
                    typing::binary(*op, a.dtype, if keeps_type { a.dtype } else { b.dtype }),
                )
            }
            Expr::Call(function, arguments) => {
                let values: Vec<_> = arguments.iter().map(|argument| self.expr(argument, stretch, context)).collect();
                let types: Vec<_> = values.iter().map(|value| value.dtype).collect();
                let widest = types.iter().copied().reduce(Scalar::common).unwrap_or(Scalar::F64);
                let typing =
                    typing::call(function, &types).unwrap_or(typing::Typing { operands: widest, result: widest });
                (table::of_call(function), values, typing)
            }
        };
        let is_index = operands.iter().all(|operand| operand.is_index) && typing.operands < Scalar::F16;
        let mut depth = operands.iter().map(|operand| operand.depth).max().unwrap_or_default();
        if !is_index {
            depth += self.survey.operation(&mut stretch.site, operation, typing.operands, context);
        }
        stretch.site.depth = stretch.site.depth.max(depth);
        Value { dtype: typing.result, depth, is_index }
    }

    fn select(&mut self, condition: &Expr, arms: [&Expr; 2], stretch: &mut Stretch, context: &Context<'_>) -> Value {
        let test = self.expr(condition, stretch, context);
        let mut values = [test; 2];
        if self.is_flat {
            values = arms.map(|arm| self.expr(arm, stretch, context));
        } else {
            let [then, otherwise] = self.arms(condition, stretch, context, |walk, arm, stretch, context| {
                values[arm] = Value { depth: 0, ..walk.expr(arms[arm], stretch, context) };
            });
            if !then.is_empty() || !otherwise.is_empty() {
                stretch.code.push(Statement::If { condition: condition.clone(), then, otherwise });
            }
        }
        let is_index = test.is_index && values.iter().all(|value| value.is_index);
        let used = arms.iter().flat_map(|arm| arm.names()).filter_map(|name| self.locals.get(name));
        let depth = used.chain(&values).map(|value| value.depth).fold(test.depth, i64::max);
        Value { dtype: typing::select(values[0].dtype, values[1].dtype), depth, is_index }
    }

    /// A name, an element or a member. Subscripts are free, but for the elements that they read.
    fn load(&mut self, expr: &Expr, stretch: &mut Stretch, context: &Context<'_>) -> Value {
        let (base, indices) =
            if let Expr::Index(base, indices) = expr { (&**base, &indices[..]) } else { (expr, &[][..]) };
        let mut parts: Vec<_> = indices.iter().collect();
        while let Some(part) = parts.pop() {
            match part {
                Expr::Index(..) => _ = self.load(part, stretch, context),
                _ => parts.extend(part.children()),
            }
        }
        if let Some(port) = self.port_on_demand(base, false) {
            self.touch(port, 0, &mut stretch.site, context);
        }
        if let Some(local) = base.as_name().and_then(|name| self.locals.get(name)) {
            return *local;
        }
        stretch.site.traffic.extend(base.as_name().and_then(|name| context.traffic(name, Access::Read)));
        let graph = context.graph;
        let is_symbol = expr.as_name().is_some_and(|name| !graph.sdfg.containers.contains_key(name));
        let dtype =
            graph.sdfg.type_of(expr, &graph.symbols).unwrap_or(if is_symbol { Scalar::I64 } else { Scalar::F64 });
        Value { dtype, depth: 0, is_index: is_symbol || context.value(expr).is_some() }
    }
}

fn assigned_names(statement: &Statement, names: &mut BTreeSet<Name>) {
    match statement {
        Statement::Assign { target, .. } => names.extend(target.as_name().cloned()),
        Statement::If { then, otherwise, .. } => then.iter().chain(otherwise).for_each(|it| assigned_names(it, names)),
        Statement::While { body, .. } | Statement::For { body, .. } => {
            body.iter().for_each(|it| assigned_names(it, names))
        }
        _ => {}
    }
}
