//! The steps of a loop as values that can be composed and applied: *summaries*.

use super::algebra::Algebra;
use super::best;
use crate::analysis::{Memory, own_accesses, walk};
use crate::edit::{on_one_thread, walk_mut};
use crate::ir::{Expr, Program, Stmt, Target, Var};
use crate::passes::parallelise::nest::as_assignment;
use offlow_core::Scalar;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Monoid {
    /// The summary that is being composed, and that of no steps.
    pub running: Vec<Var>,
    pub identity: Vec<Expr>,
    /// Another summary, which the statements below take.
    pub given: Vec<Var>,
    /// Adds one trip to the running summary.
    pub add_step: Vec<Stmt>,
    pub add_given: Vec<Stmt>,
    pub states: Vec<Var>,
    /// Sets `results`, which are what the given summary makes of the states.
    pub apply_given: Vec<Stmt>,
    pub results: Vec<Var>,
    /// Conditions without which the results may be wrong.
    pub is_tame: Vec<Expr>,
}

/// States that depend on each other, and all the variables that depend on them.
pub struct Group {
    pub states: Vec<Var>,
    pub followers: BTreeSet<Var>,
}

impl Monoid {
    /// `step` works out the next states, and does nothing else.
    pub fn of(program: &mut Program, step: &[Stmt], states: &BTreeSet<Var>, strict_fp: bool) -> Option<Self> {
        let mut monoid = Self { add_step: as_assignments(step.to_vec()), ..Self::default() };
        for group in groups(program, &monoid.add_step, states) {
            let ty = group.states[0].ty;
            let is_uniform = group.states.iter().all(|state| state.ty == ty);
            let algebras =
                ty.scalar().filter(|_| is_uniform).map(|ty| (Algebra::all(ty, group.states.len(), strict_fp), ty));
            let by_algebra = algebras.and_then(|(all, ty)| {
                all.into_iter().find_map(|algebra| by_algebra(program, &monoid.add_step, &group, algebra, ty))
            });
            let own = by_algebra.or_else(|| best::monoid(program, &monoid.add_step, &group))?;
            monoid = monoid.beside(own);
        }
        Some(monoid)
    }

    /// The other was made from this one's step.
    fn beside(self, other: Self) -> Self {
        Self {
            running: [self.running, other.running].concat(),
            identity: [self.identity, other.identity].concat(),
            given: [self.given, other.given].concat(),
            add_step: other.add_step,
            add_given: [self.add_given, other.add_given].concat(),
            states: [self.states, other.states].concat(),
            apply_given: [self.apply_given, other.apply_given].concat(),
            results: [self.results, other.results].concat(),
            is_tame: [self.is_tame, other.is_tame].concat(),
        }
    }
}

/// With loops for maps, and assignments for updates.
pub fn as_assignments(list: Vec<Stmt>) -> Vec<Stmt> {
    let mut list = on_one_thread(list);
    walk_mut(&mut list, &mut |stmt| {
        if let Stmt::Update(update) = stmt {
            *stmt = as_assignment(update);
        }
    });
    list
}

fn groups(program: &Program, step: &[Stmt], states: &BTreeSet<Var>) -> Vec<Group> {
    let mut groups: Vec<Group> = vec![];
    for &state in states {
        let mut own = Group { states: vec![state], followers: followers(program, step, state) };
        while let Some(at) = groups.iter().position(|other| !other.followers.is_disjoint(&own.followers)) {
            let other = groups.remove(at);
            own.states.extend(other.states);
            own.followers.extend(other.followers);
        }
        groups.push(own);
    }
    groups
}

/// The state, and each variable that is assigned from one of these or under a condition on one.
fn followers(program: &Program, step: &[Stmt], state: Var) -> BTreeSet<Var> {
    let mut found = BTreeSet::from([state]);
    loop {
        let count = found.len();
        walk(step, &mut |stmt| {
            if reads_any(program, stmt, &found) {
                stmt.walk(&mut |inner| found.extend(inner.assigned()));
            }
        });
        if found.len() == count {
            return found;
        }
    }
}

/// Not counting its bodies.
pub fn reads_any(program: &Program, stmt: &Stmt, vars: &BTreeSet<Var>) -> bool {
    let mut reads = false;
    own_accesses(program, stmt, &mut |access| {
        reads |= access.reads() && matches!(access.memory, Memory::Var(var) if vars.contains(&var))
    });
    reads
}

fn by_algebra(program: &mut Program, step: &[Stmt], group: &Group, algebra: Algebra, ty: Scalar) -> Option<Monoid> {
    let Group { states, followers } = group;
    let results: Vec<_> = states.iter().map(|state| program.add_var_like(*state)).collect();
    let mut lifter = Lifter { program, algebra, ty, parts: BTreeMap::new() };
    followers.iter().chain(&results).try_for_each(|var| lifter.follow(*var))?;
    let add_step = lifter.list(step)?;
    let given: Vec<_> = states.iter().map(|state| lifter.new_parts(*state)).collect::<Option<_>>()?;
    let apply_given: Vec<_> =
        results.iter().zip(&given).map(|(result, parts)| Stmt::set(*result, algebra.applied(parts, states))).collect();
    let take_results = states.iter().zip(&results).map(|(state, result)| Stmt::set(*state, *result));
    let add_given = lifter.list(&apply_given.iter().cloned().chain(take_results).collect::<Vec<_>>())?;
    Some(Monoid {
        running: states.iter().flat_map(|state| lifter.parts[state].clone()).collect(),
        identity: (0..states.len()).flat_map(|number| algebra.of_state(number, ty)).collect(),
        is_tame: results.iter().zip(&given).map(|(result, parts)| algebra.is_tame(parts, states, *result)).collect(),
        given: given.concat(),
        add_step,
        add_given,
        states: states.clone(),
        apply_given,
        results,
    })
}

/// Rewrites statements about values as statements about their parts.
struct Lifter<'a> {
    program: &'a mut Program,
    algebra: Algebra,
    /// Of the states.
    ty: Scalar,
    parts: BTreeMap<Var, Vec<Var>>,
}

impl Lifter<'_> {
    fn follow(&mut self, var: Var) -> Option<()> {
        let parts = self.new_parts(var)?;
        self.parts.insert(var, parts);
        Some(())
    }

    fn new_parts(&mut self, var: Var) -> Option<Vec<Var>> {
        let ty = var.ty.scalar().filter(|ty| {
            *ty == self.ty || (ty.is_float() && self.ty.is_float()) || (ty.is_integer() && self.ty.is_integer())
        })?;
        let name = format!("{}_part", self.program.var_name(var));
        Some(self.algebra.of_state(0, ty).iter().map(|part| self.program.add_var(name.clone(), part.ty())).collect())
    }

    fn list(&mut self, list: &[Stmt]) -> Option<Vec<Stmt>> {
        let (followers, mut lifted) = (self.parts.keys().copied().collect(), vec![]);
        for stmt in list {
            match stmt {
                Stmt::Assign(Target::Var(var), value) if self.parts.contains_key(var) => {
                    lifted.extend(self.assignment(*var, value)?)
                }
                Stmt::If(condition, then, otherwise) if reads_any(self.program, stmt, &followers) => {
                    let (var, a, b) = match (then.as_slice(), otherwise.as_slice()) {
                        ([Stmt::Assign(Target::Var(var), a)], []) => (*var, a.clone(), Expr::from(*var)),
                        _ => return None,
                    };
                    lifted.extend(self.assignment(var, &Expr::select(condition.clone(), a, b))?);
                }
                _ if reads_any(self.program, stmt, &followers) => return None,
                _ => {
                    let mut stmt = stmt.clone();
                    for body in stmt.bodies_mut() {
                        *body = self.list(body)?;
                    }
                    lifted.push(stmt);
                }
            }
        }
        Some(lifted)
    }

    fn assignment(&mut self, var: Var, value: &Expr) -> Option<Vec<Stmt>> {
        let parts_of = |var: Var| Some(self.parts.get(&var)?.iter().map(|part| Expr::from(*part)).collect());
        let values = self.algebra.lift(value, self.ty, &parts_of)?;
        // One part may be worked out from another.
        let (own, next) = (self.parts.get(&var)?.clone(), self.new_parts(var)?);
        let compute = next.iter().zip(values).map(|(next, value)| Stmt::set(*next, value));
        Some(compute.chain(own.into_iter().zip(&next).map(|(own, next)| Stmt::set(own, *next))).collect())
    }
}
