//! Forwards what is known to where it is used: copies, constants, index arithmetic, stored values and repeated
//! expressions. Branches, loops and axes that constants decide disappear.
//!
//! ```text
//! k = i + 1                k = i + 1
//! if 2 > 1           =>    y[i + 1] = x[i + 1]
//!     y[k] = x[k]
//! ```
//!
//! Needs separate variables. Guarantees that subscripts are written in terms of axes wherever they can be.

use crate::Pass;
use crate::analysis::{Effects, Memory, escapes, expr_accesses, own_accesses, walk};
use crate::edit::on_body;
use crate::ir::{BufferKind, Combine, Expr, Program, Side, Stmt, Target, Type, Update};
use rustc_hash::{FxHashMap, FxHashSet};

/// Index arithmetic of this size is mostly shared or folded by the C++ compiler.
const MOST_NODES_TO_REPEAT: usize = 24;

pub const PASS: Pass =
    Pass { name: "forward", run: |program, _| on_body(program, |program, body| forward(program, body, false)) };

pub fn forward(program: &mut Program, body: &mut Vec<Stmt>, in_map: bool) {
    let mut assigned = FxHashSet::default();
    walk(body, &mut |stmt| {
        if stmt.axes().is_empty() {
            own_accesses(program, stmt, &mut |access| _ = access.writes() && assigned.insert(access.memory));
        }
    });
    let mut pass = Forward {
        program,
        assigned,
        in_map,
        now: 0,
        last_label: 0,
        written: FxHashMap::default(),
        facts: FxHashMap::default(),
    };
    pass.list(body);
}

/// An expression has this value until something that either of them reads is written.
struct Fact {
    value: Expr,
    since: u32,
    reads: Vec<Memory>,
    /// A value that was only read may since have been updated by another iteration.
    was_stored: bool,
}

struct Forward<'p> {
    program: &'p mut Program,
    assigned: FxHashSet<Memory>,
    in_map: bool,
    now: u32,
    last_label: u32,
    written: FxHashMap<Memory, u32>,
    facts: FxHashMap<Expr, Fact>,
}

impl Forward<'_> {
    /// What is learnt in a list is forgotten after it.
    fn list(&mut self, list: &mut Vec<Stmt>) {
        let mut learnt = vec![];
        let mut pending: Vec<_> = std::mem::take(list).into_iter().rev().collect();
        while let Some(mut stmt) = pending.pop() {
            if !matches!(stmt, Stmt::While(..)) {
                stmt.exprs_mut().into_iter().for_each(|expr| self.improve(expr));
            }
            if let Stmt::Map(map) = &mut stmt {
                map.axes
                    .iter_mut()
                    .filter(|axis| axis.start.is_number(0))
                    .for_each(|axis| axis.end = axis.end.as_count().clone());
            }
            match self.reduced(stmt) {
                Ok(replacement) => pending.extend(replacement.into_iter().rev()),
                Err(mut stmt) => {
                    self.statement(&mut stmt, &mut learnt);
                    list.push(*stmt);
                }
            }
        }
        learnt.iter().for_each(|key| _ = self.facts.remove(key));
    }

    /// Simpler statements that do the same, or the statement back.
    fn reduced(&mut self, stmt: Stmt) -> Result<Vec<Stmt>, Box<Stmt>> {
        let trips = |stmt: &Stmt| stmt.axes().iter().filter_map(|axis| axis.extent().as_int()).min();
        match stmt {
            _ if trips(&stmt).is_some_and(|trips| trips <= 0) => Ok(vec![]),
            Stmt::If(Expr::Int(holds, _), then, otherwise) => Ok(if holds != 0 { then } else { otherwise }),
            Stmt::For(once) if once.axis.extent().is_number(1) && !once.body.iter().any(escapes) => {
                Ok([vec![Stmt::set(once.axis.var, once.axis.start)], once.body].concat())
            }
            Stmt::Map(map) if map.axes.is_empty() && (self.in_map || map.side == Side::Host) => Ok(map.body),
            Stmt::Map(mut map) if map.axes.iter().any(|axis| axis.extent().is_number(1) && is_cheap(&axis.start)) => {
                let fixed = map.axes.extract_if(.., |axis| axis.extent().is_number(1) && is_cheap(&axis.start));
                let assignments: Vec<_> = fixed.map(|axis| Stmt::set(axis.var, axis.start)).collect();
                map.body.splice(0..0, assignments);
                Ok(vec![Stmt::Map(map)])
            }
            Stmt::Assign(Target::Element(to), value) if !is_cheap(&value) && value.ty().scalar().is_some() => {
                let var = self.program.add_var(format!("{}_value", self.program[to.buffer].name), value.ty());
                Ok(vec![Stmt::set(var, value), Stmt::store(to, var)])
            }
            Stmt::Update(Update { to, combine: Combine::Known(reduction), value, atomic })
                if self.known(&to.value()).is_some()
                    && (self.facts[&to.value()].was_stored || !(atomic && self.in_map)) =>
            {
                let result = Expr::binary(reduction.operator(), to.value(), value);
                Ok(vec![Stmt::Assign(to, result)])
            }
            _ => Err(Box::new(stmt)),
        }
    }

    fn statement(&mut self, stmt: &mut Stmt, learnt: &mut Vec<Expr>) {
        match stmt {
            Stmt::Assign(_, value) => *value = self.known(value).unwrap_or(value).clone(),
            Stmt::Label(_) => self.last_label = self.tick(),
            Stmt::Declare(buffer) if self.program[*buffer].kind == BufferKind::Temporary => {
                let mut layout = self.program[*buffer].clone();
                layout.layout_mut().for_each(|extent| self.improve_for_good(extent));
                self.program[*buffer] = layout;
            }
            Stmt::If(_, then, otherwise) => [then, otherwise].into_iter().for_each(|body| self.list(body)),
            Stmt::For(_) | Stmt::Map(_) | Stmt::While(..) => return self.repeated(stmt),
            _ => {}
        }
        let now = self.tick();
        own_accesses(self.program, stmt, &mut |access| {
            _ = access.writes().then(|| self.written.insert(access.memory, now))
        });
        if let Stmt::Assign(to, value) = stmt {
            let mut changed = vec![];
            expr_accesses(self.program, &to.value(), &mut |access| changed.push(access.memory));
            changed.retain(|memory| self.written.get(memory) == Some(&now));
            let inputs = to.indices().iter().chain([&*value]);
            let mut is_stale = false;
            inputs.for_each(|expr| {
                expr_accesses(self.program, expr, &mut |read| is_stale |= changed.contains(&read.memory))
            });
            match to {
                _ if is_stale => {}
                _ if is_cheap(value) => self.learn(to.value(), value.clone(), true, learnt),
                Target::Var(var) => self.learn(value.clone(), (*var).into(), false, learnt),
                Target::Element(_) => {}
            }
        }
    }

    fn repeated(&mut self, stmt: &mut Stmt) {
        let now = self.tick();
        self.written.extend(Effects::of_one(self.program, stmt).writes.into_iter().map(|memory| (memory, now)));
        if let Stmt::While(condition, _) = stmt {
            self.improve(condition);
        }
        let was_in_map = self.in_map;
        self.in_map |= matches!(stmt, Stmt::Map(_));
        stmt.bodies_mut().into_iter().for_each(|body| self.list(body));
        self.in_map = was_in_map;
    }

    fn tick(&mut self) -> u32 {
        self.now += 1;
        self.now
    }

    fn learn(&mut self, key: Expr, value: Expr, was_stored: bool, learnt: &mut Vec<Expr>) {
        let mut reads = vec![];
        [&key, &value]
            .into_iter()
            .for_each(|expr| expr_accesses(self.program, expr, &mut |access| reads.push(access.memory)));
        self.facts.insert(key.clone(), Fact { value, since: self.now, reads, was_stored });
        learnt.push(key);
    }

    fn known(&self, expr: &Expr) -> Option<&Expr> {
        let fact = self.facts.get(expr)?;
        let is_current = |memory| self.written.get(memory).is_none_or(|time| *time <= fact.since);
        (fact.since > self.last_label && fact.reads.iter().all(is_current)).then_some(&fact.value)
    }

    fn improve(&self, expr: &mut Expr) {
        expr.rewrite(&mut |part| {
            if let Expr::Load(element) = part {
                element.indices.iter_mut().for_each(Expr::simplify);
            }
            if matches!(part, Expr::Var(_) | Expr::Load(_))
                && let Some(value) = self.known(part)
            {
                *part = value.clone();
            }
        });
        expr.simplify();
    }

    /// A layout is read for as long as its buffer lives, so it may gain only variables that never change.
    fn improve_for_good(&self, extent: &mut Expr) {
        let mut improved = extent.clone();
        self.improve(&mut improved);
        if !improved.any(&|part| matches!(part, Expr::Var(var) if self.assigned.contains(&Memory::Var(*var)))) {
            *extent = improved;
        }
    }
}

/// Whether the expression may as well be repeated as kept in a variable.
fn is_cheap(expr: &Expr) -> bool {
    let (mut nodes, mut is_arithmetic) = (0, true);
    expr.walk(&mut |part| {
        nodes += 1;
        is_arithmetic &= part.ty() == Type::INDEX
            && matches!(part, Expr::Var(_) | Expr::Int(..) | Expr::Binary(..) | Expr::Unary(..));
    });
    matches!(expr, Expr::Var(_) | Expr::Int(..) | Expr::Float(..)) || (is_arithmetic && nodes <= MOST_NODES_TO_REPEAT)
}
