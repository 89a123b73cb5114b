//! Whether some statements read only those elements of a buffer that they have written themselves.
//!
//! Each element that is read must lie in boxes that have been written for certain.

use super::{Effects, Memory, Scope, any, escapes, offset_from, own_accesses, walk};
use crate::ir::{Axis, BufferId, Element, Expr, Program, Stmt, Target, Update};
use std::collections::BTreeSet;

/// Those of the buffers for which that is so, each time from its declaration.
pub fn written_before_read(program: &Program, body: &[Stmt], buffers: BTreeSet<BufferId>) -> BTreeSet<BufferId> {
    if buffers.is_empty() || any(body, |stmt| matches!(stmt, Stmt::Label(_))) {
        return BTreeSet::new();
    }
    let mut assigned = Effects::default();
    walk(body, &mut |stmt| {
        assigned.writes.extend(stmt.assigned().into_iter().map(Memory::Var));
        if let Stmt::Update(Update { to: Target::Var(var), .. }) = stmt {
            assigned.writes.insert(Memory::Var(*var));
        }
    });
    let mut survey = Survey { program, assigned, scratch: buffers };
    survey.check(&Scope::default(), body, vec![]);
    survey.scratch
}

/// The elements from each start up to each end.
#[derive(Clone)]
struct Written {
    buffer: BufferId,
    ranges: Vec<(Expr, Expr)>,
}

struct Survey<'a> {
    program: &'a Program,
    assigned: Effects,
    /// The buffers that have passed so far.
    scratch: BTreeSet<BufferId>,
}

impl Survey<'_> {
    fn check(&mut self, scope: &Scope, list: &[Stmt], mut written: Vec<Written>) {
        for stmt in list {
            if let Some(buffer) = stmt.declared() {
                written.retain(|earlier| earlier.buffer != buffer);
                continue;
            }
            own_accesses(self.program, stmt, &mut |access| {
                if let Memory::Buffer(buffer) = access.memory
                    && access.reads()
                    && self.scratch.contains(&buffer)
                    && !access
                        .element
                        .filter(|element| element.indices.iter().all(|index| self.is_fixed(index)))
                        .is_some_and(|element| {
                            is_covered(&scope.where_exists(self.program, element), element, &written)
                        })
                {
                    self.scratch.remove(&buffer);
                }
            });
            let inside = stmt
                .axes()
                .iter()
                .filter(|axis| self.is_steady(axis))
                .fold(scope.clone(), |scope, axis| scope.bounded_by(axis));
            for body in stmt.bodies() {
                let earlier_trips = match stmt {
                    Stmt::For(trips) => {
                        self.swept(scope, body, &[Axis { end: trips.axis.var.into(), ..trips.axis.clone() }])
                    }
                    _ => vec![],
                };
                self.check(&inside, body, [written.clone(), earlier_trips].concat());
            }
            written.extend(self.written_by(scope, stmt));
        }
    }

    fn is_fixed(&self, index: &Expr) -> bool {
        self.assigned.is_steady(self.program, index)
    }

    fn is_steady(&self, axis: &Axis) -> bool {
        self.is_fixed(&axis.start) && self.is_fixed(&axis.end)
    }

    fn written_by(&self, scope: &Scope, stmt: &Stmt) -> Vec<Written> {
        match stmt {
            Stmt::Assign(Target::Element(Element { buffer, indices }), _)
                if self.scratch.contains(buffer) && indices.iter().all(|index| self.is_fixed(index)) =>
            {
                vec![Written {
                    buffer: *buffer,
                    ranges: indices.iter().map(|index| (index.clone(), index.clone() + 1)).collect(),
                }]
            }
            Stmt::For(_) | Stmt::Map(_) => self.swept(scope, stmt.bodies()[0], stmt.axes()),
            _ => vec![],
        }
    }

    /// What the body writes at all the points of these axes together.
    fn swept(&self, scope: &Scope, body: &[Stmt], axes: &[Axis]) -> Vec<Written> {
        if body.iter().any(escapes) || !axes.iter().all(|axis| self.is_steady(axis)) {
            return vec![];
        }
        let widened = |mut written: Written, axis: &Axis| {
            let mut moving =
                written.ranges.iter_mut().filter(|(start, end)| start.uses(axis.var) || end.uses(axis.var));
            let Some((start, end)) = moving.next() else {
                return scope.proves_at_most(&(axis.start.clone() + 1), &axis.end).then_some(written);
            };
            (moving.next().is_none() && end.distance_from(start) == Some(1)).then_some(())?;
            (*start, *end) = match offset_from(start, axis.var)? {
                (1, rest) => (rest.clone() + axis.start.clone(), rest + axis.end.clone()),
                (-1, rest) => (rest.clone() - axis.end.clone() + 1, rest - axis.start.clone() + 1),
                _ => return None,
            };
            Some(written)
        };
        let once = body.iter().flat_map(|stmt| self.written_by(scope, stmt));
        once.filter_map(|written| axes.iter().try_fold(written, widened)).collect()
    }
}

/// Whether the element lies in one box, or in a row of them that touch.
fn is_covered(scope: &Scope, element: &Element, written: &[Written]) -> bool {
    let holds =
        |dimension: usize, (start, end): &(Expr, Expr)| scope.proves_within(&element.indices[dimension], start, end);
    let misses = |written: &Written| {
        (0..written.ranges.len()).filter(|at| !holds(*at, &written.ranges[*at])).collect::<Vec<_>>()
    };
    let mut near = vec![];
    for written in written.iter().rev().filter(|written| written.buffer == element.buffer) {
        match misses(written)[..] {
            [] => return true,
            [dimension] => near.push((dimension, &written.ranges[dimension])),
            _ => {}
        }
    }
    near.iter().any(|&(dimension, first)| {
        let join = |(start, end): (Expr, Expr), (_, (from, to)): &(usize, &(Expr, Expr))| {
            let touches = scope.proves_at_most(from, &end) && scope.proves_at_most(&start, to);
            if touches {
                (scope.settled(start.at_most(from.clone())), scope.settled(end.at_least(to.clone())))
            } else {
                (start, end)
            }
        };
        holds(dimension, &near.iter().filter(|(own, _)| *own == dimension).fold(first.clone(), join))
    })
}
