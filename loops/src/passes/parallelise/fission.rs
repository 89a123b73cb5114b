//! Splits a loop into one for each cycle of dependences among its statements, so that each can take its own method.
//!
//! ```text
//! for i                               for i: s += x[i]; seen[i] = s
//!     s += x[i]                 =>    for i: m max= seen[i] * seen[i]
//!     m max= s * s
//! ```
//!
//! A value that passes from one part to another goes through an array.

use super::nest::Nest;
use crate::analysis::{Dependences, Effects, Memory};
use crate::ir::{Axis, Buffer, Element, Expr, For, Program, Side, Stmt, Var};
use crate::schedule::narrow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The work grows with the cube of their number.
const MOST_STATEMENTS: usize = 48;

pub fn split(program: &mut Program, side: Side, nest: &Nest, strict_fp: bool) -> Option<Vec<Stmt>> {
    (2..=MOST_STATEMENTS).contains(&nest.body.len()).then_some(())?;
    let mut is_sized_by_variable = false;
    crate::analysis::walk(&nest.body, &mut |stmt| {
        let sized = stmt.declared().map(|buffer| &program[buffer].len);
        is_sized_by_variable |=
            sized.is_some_and(|len| nest.body.iter().flat_map(Stmt::assigned).any(|var| len.uses(var)));
    });
    (!is_sized_by_variable).then_some(())?;
    let states = nest.states(program);
    let (body, snapshots) = with_snapshots(program, &nest.body, &states);
    let nest = &Nest { body, ..nest.clone() };
    let parts = Order::of(program, nest, &states, &snapshots, strict_fp).parts();
    (parts.len() > 1).then_some(())?;

    let axis = &nest.axes[0];
    let mut bodies: Vec<Vec<_>> =
        parts.iter().map(|part| part.iter().map(|at| nest.body[*at].clone()).collect()).collect();
    let effects: Vec<_> = bodies.iter().map(|body| Effects::of(program, body)).collect();
    let mut code = vec![];
    for (source, own) in effects.iter().enumerate() {
        for var in variables(&own.writes) {
            let readers =
                (0..bodies.len()).filter(|other| *other != source && effects[*other].reads.contains(&Memory::Var(var)));
            let readers: Vec<_> = readers.collect();
            if readers.is_empty() {
                continue;
            }
            let array =
                Buffer::temporary(program.var_name(var).clone(), vec![axis.extent().at_least(0).simplified()], side);
            let buffer = program.add_buffer(var.ty, array);
            let element = Element { buffer, indices: vec![(Expr::from(axis.var) - axis.start.clone()).simplified()] };
            program.allow_unset(var);
            code.push(Stmt::Declare(buffer));
            bodies[source].push(Stmt::store(element.clone(), var));
            readers
                .into_iter()
                .for_each(|reader| bodies[reader].insert(0, Stmt::set(var, Expr::Load(element.clone()))));
        }
    }
    for body in bodies {
        let own = Axis { var: program.add_var_like(axis.var), ..axis.clone() };
        let body = Nest::copy(program, &body, &states, [(axis.var, own.var.into())]);
        code.extend(narrow(program, For::new(own, body, nest.origin.clone())));
    }
    Some(code)
}

fn variables(memories: &BTreeSet<Memory>) -> impl Iterator<Item = Var> {
    memories.iter().filter_map(|memory| if let Memory::Var(var) = memory { Some(*var) } else { None })
}

/// A statement that only reads a variable with several values reads a copy instead, which has just one in a trip.
/// Returns the body, and the variable that each copy is of.
fn with_snapshots(program: &mut Program, body: &[Stmt], states: &BTreeSet<Var>) -> (Vec<Stmt>, BTreeMap<Var, Var>) {
    let effects: Vec<_> = body.iter().map(|stmt| Effects::of_one(program, stmt)).collect();
    let changes = |var: Var| {
        states.contains(&var) || effects.iter().filter(|own| own.writes.contains(&Memory::Var(var))).count() > 1
    };
    let (mut copied, mut snapshots) = (vec![], BTreeMap::new());
    for (stmt, own) in body.iter().zip(&effects) {
        let mut values = HashMap::new();
        for var in variables(&own.reads).filter(|var| changes(*var) && !own.writes.contains(&Memory::Var(*var))) {
            let seen = program.add_var_like(var);
            program.allow_unset(var);
            copied.push(Stmt::set(seen, var));
            values.insert(var, seen.into());
            snapshots.insert(seen, var);
        }
        let mut stmt = stmt.clone();
        stmt.walk_mut(&mut |inner| {
            inner.exprs_mut().into_iter().for_each(|expr| expr.substitute(&|var| values.get(&var).cloned()))
        });
        copied.push(stmt);
    }
    (copied, snapshots)
}

/// Which statements must come before which, by their positions.
struct Order {
    /// Directly or through others.
    precedes: Vec<Vec<bool>>,
    /// Directly, from one trip to a later one.
    is_carried: Vec<Vec<bool>>,
}

impl Order {
    fn of(
        program: &Program,
        nest: &Nest,
        states: &BTreeSet<Var>,
        snapshots: &BTreeMap<Var, Var>,
        strict_fp: bool,
    ) -> Self {
        let count = nest.body.len();
        let mut order = Self { precedes: vec![vec![false; count]; count], is_carried: vec![vec![false; count]; count] };
        let (mut position, mut private) = (HashMap::new(), BTreeSet::new());
        for (at, outermost) in nest.body.iter().enumerate() {
            private.extend(outermost.declared().map(Memory::Buffer));
            outermost.walk(&mut |stmt| _ = position.insert(std::ptr::from_ref(stmt), at));
        }
        let effects: Vec<_> = nest.body.iter().map(|stmt| Effects::of_one(program, stmt)).collect();
        for (a, first) in effects.iter().enumerate() {
            for (b, second) in effects.iter().enumerate() {
                for &memory in first.writes.iter().filter(|memory| second.touches(**memory)) {
                    match memory {
                        Memory::Var(var) if states.contains(&var) && !nest.reduces(program, var, strict_fp) => {
                            order.join(a, b);
                            order.is_carried[a][b] = true;
                        }
                        Memory::Var(var)
                            if second.writes.contains(&memory) || snapshots.values().any(|of| *of == var) =>
                        {
                            order.join(a, b)
                        }
                        Memory::Var(_) => order.precedes[a][b] = true,
                        _ if private.contains(&memory) => order.join(a, b),
                        _ => {}
                    }
                }
            }
        }
        let (dependences, axes) = (Dependences::of(program, &nest.axes, &nest.body), nest.vars());
        for (_, first, second) in dependences.pairs().filter(|(_, first, second)| first.conflicts(second, strict_fp)) {
            let [a, b] = [first, second].map(|site| position[&std::ptr::from_ref(site.stmt)]);
            order.is_carried[a][b] =
                order.is_carried[a][b] || dependences.across(first, second, &axes).next().is_some();
            order.precedes[a][b] = order.precedes[a][b]
                || order.is_carried[a][b]
                || (a < b && dependences.within(first, second, &axes).is_some());
        }
        order.close();
        order
    }

    fn join(&mut self, a: usize, b: usize) {
        (self.precedes[a][b], self.precedes[b][a]) = (true, true);
    }

    /// Warshall's algorithm.
    fn close(&mut self) {
        for between in 0..self.precedes.len() {
            let further = self.precedes[between].clone();
            for row in self.precedes.iter_mut().filter(|row| row[between]) {
                row.iter_mut().zip(&further).for_each(|(precedes, further)| *precedes |= further);
            }
        }
    }

    /// The cycles, in an order that they can run in. Neighbours that are parallel together stay together.
    fn parts(&self) -> Vec<Vec<usize>> {
        let (mut left, mut parts): (Vec<_>, Vec<Vec<_>>) = ((0..self.precedes.len()).collect(), vec![]);
        let is_parallel = |part: &[usize]| !part.iter().any(|a| part.iter().any(|b| self.is_carried[*a][*b]));
        while let Some(&first) =
            left.iter().find(|b| left.iter().all(|a| !self.precedes[*a][**b] || self.precedes[**b][*a]))
        {
            let cycle: Vec<_> = left
                .extract_if(.., |at| *at == first || (self.precedes[*at][first] && self.precedes[first][*at]))
                .collect();
            match parts.last_mut() {
                Some(last) if is_parallel(&[&last[..], &cycle].concat()) => {
                    last.extend(cycle);
                    last.sort_unstable();
                }
                _ => parts.push(cycle),
            }
        }
        parts
    }
}
