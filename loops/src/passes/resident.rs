//! Takes a host loop that only steers small kernels into one kernel, with the scalars that it steers by.
//!
//! ```text
//! for t                                          map
//!     map i: v[i] = u[i - 1] * u[i + 1]    =>        for t
//!     map i: u[i] = v[i]                                 map i: v[i] = u[i - 1] * u[i + 1]
//!                                                        map i: u[i] = v[i]
//! ```
//!
//! The host's scalars become variables of the kernel. Those that are needed afterwards come back once, at the end.

use crate::analysis::{Cost, Effects, Memory, Scope, Uses, size};
use crate::edit::{substitute, walk_mut};
use crate::ir::{
    Buffer, BufferId, BufferKind, Element, Expr, Map, Origin, Parameter, Program, Side, Slab, Stmt, Target, Update, Var,
};
use crate::reduction::is_shareable;
use crate::schedule::stage_in_variables;
use crate::{Context, Pass, Rewrite};
use std::collections::{BTreeMap, HashMap};
use std::slice::from_ref;

/// Above this much work in an average map, launches no longer matter, and kernels of their own are laid out better.
const MOST_MICROSECONDS: f64 = 5.0;
/// Fewer launches cost less than bringing the scalars back.
const FEWEST_LAUNCHES: f64 = 8.0;

pub const PASS: Pass = Pass { name: "keep-resident", run: keep_loops_on_device };

fn keep_loops_on_device(program: &mut Program, context: &mut Context) {
    let mut body = std::mem::take(&mut program.body);
    let uses = Uses::of(program, &body);
    Resident { program, context, uses }.list(&Scope::default(), &mut body, false);
    program.body = body;
}

struct Resident<'a> {
    program: &'a mut Program,
    context: &'a mut Context,
    uses: Uses,
}

impl Resident<'_> {
    /// If the list `is_repeated`, a loop in it may need what it left the time before.
    fn list(&mut self, scope: &Scope, list: &mut Vec<Stmt>, is_repeated: bool) {
        let is_repeated = is_repeated || list.iter().any(|stmt| matches!(stmt, Stmt::Label(_)));
        for mut stmt in std::mem::take(list) {
            if matches!(stmt, Stmt::For(_) | Stmt::While(..)) && self.can_move(&stmt) && self.pays(scope, &stmt) {
                self.move_to_device(stmt, is_repeated, list);
                continue;
            } else if !matches!(stmt, Stmt::Map(_) | Stmt::Scan(_)) {
                let scope = scope.about(stmt.axes());
                let is_repeated = is_repeated || !matches!(stmt, Stmt::If(..));
                stmt.bodies_mut().into_iter().for_each(|inner| self.list(&scope, inner, is_repeated));
            }
            list.push(stmt);
        }
    }

    fn is_host_scalar(&self, id: BufferId) -> bool {
        let buffer = &self.program[id];
        let is_plain = matches!(buffer.kind, BufferKind::Temporary | BufferKind::Argument { may_alias: false });
        buffer.side == Side::Host && is_plain && buffer.len.is_number(1) && id.ty.scalar().is_some()
    }

    fn is_parameter(&self, var: Var) -> bool {
        self.program
            .parameters
            .iter()
            .any(|parameter| matches!(parameter, Parameter::Value { var: own, .. } if *own == var))
    }

    fn can_move(&self, stmt: &Stmt) -> bool {
        let is_foreign = |part: &Expr| match part {
            Expr::Load(element) => !self.is_host_scalar(element.buffer),
            _ => part.is_opaque(),
        };
        let is_single = |slab: &Slab| slab.axes.iter().all(|axis| axis.extent.is_number(1));
        let is_scalar = |to: &Target| match to {
            Target::Var(var) => var.ty.scalar().is_some(),
            Target::Element(element) => self.is_host_scalar(element.buffer),
        };
        !stmt.exprs().iter().any(|expr| expr.any(&is_foreign))
            && match stmt {
                Stmt::Map(map) => {
                    map.side == Side::Device
                        && map.block_size.is_none()
                        && (!map.axes.is_empty() || is_shareable(&map.body))
                }
                Stmt::For(_) | Stmt::While(..) | Stmt::If(..) => {
                    stmt.bodies().into_iter().flatten().all(|inner| self.can_move(inner))
                }
                Stmt::Assign(to, _) | Stmt::Update(Update { to, .. }) => is_scalar(to),
                Stmt::Declare(id) => {
                    let buffer = &self.program[*id];
                    self.is_host_scalar(*id) || (buffer.side == Side::Device && buffer.kind == BufferKind::Temporary)
                }
                Stmt::Transfer(from, to) => {
                    is_single(from) && [from, to].iter().any(|slab| self.is_host_scalar(slab.origin.buffer))
                }
                Stmt::Break | Stmt::Continue => true,
                _ => false,
            }
    }

    fn pays(&self, scope: &Scope, stmt: &Stmt) -> bool {
        let launches = launches(scope, stmt);
        let work = Cost::of(self.program, scope, from_ref(stmt)).total();
        let pays = launches >= FEWEST_LAUNCHES
            && work <= launches * MOST_MICROSECONDS * self.program.machine.microsecond()
            && size(from_ref(stmt)) <= super::oversized::BUDGET;
        launches > 0.0 && self.context.strategy.resident.unwrap_or(pays) && self.has_known_buffers(stmt)
    }

    /// The host reserves the loop's buffers ahead of it, so their sizes may follow its counters but not its scalars.
    fn has_known_buffers(&self, stmt: &Stmt) -> bool {
        let mut effects = Effects::of_one(self.program, stmt);
        stmt.walk(&mut |inner| inner.axes().iter().for_each(|axis| _ = effects.writes.remove(&Memory::Var(axis.var))));
        !stmt.any(&|inner| {
            inner.declared().is_some_and(|buffer| !effects.keeps(self.program, &self.program[buffer].len))
        })
    }

    fn move_to_device(&mut self, stmt: Stmt, is_repeated: bool, host: &mut Vec<Stmt>) {
        let (inside, effects) = (Uses::of(self.program, from_ref(&stmt)), Effects::of_one(self.program, &stmt));
        let mut kernel = Map::new(vec![], vec![], Side::Device, Origin::default());
        stmt.walk(&mut |inner| match inner {
            Stmt::For(repeated) if kernel.origin.elements.is_empty() => kernel.origin.add(&repeated.origin),
            Stmt::Map(map) => kernel.origin.add(&map.origin),
            _ => {}
        });
        self.context.remark(&kernel.origin, Rewrite::Resident);
        let (mut scalars, mut renamed, mut results) = (BTreeMap::new(), HashMap::new(), vec![]);
        for &memory in effects.reads.union(&effects.writes) {
            let (is_written, is_confined) = (effects.writes.contains(&memory), self.uses.are_all_in(&inside, memory));
            let (original, own) = match memory {
                Memory::Var(var) if is_written && (!is_confined || self.is_parameter(var)) => {
                    let own = self.program.add_var_like(var);
                    // Its value from before the loop is passed, whether or not it has one.
                    self.program.allow_unset(var);
                    renamed.insert(var, own.into());
                    kernel.body.push(Stmt::set(own, var));
                    (Target::Var(var), own)
                }
                Memory::Buffer(buffer) if self.is_host_scalar(buffer) => {
                    let own = self.program.add_var(self.program[buffer].name.clone(), buffer.ty);
                    self.program.allow_unset(own);
                    scalars.insert(buffer, own);
                    if is_confined && self.program[buffer].kind == BufferKind::Temporary {
                        continue;
                    }
                    let element = Element { buffer, indices: vec![0.into(); self.program[buffer].shape.len()] };
                    let passed = self.program.add_var_like(own);
                    host.push(Stmt::set(passed, Expr::Load(element.clone())));
                    kernel.body.push(Stmt::set(own, passed));
                    (Target::Element(element), own)
                }
                _ => continue,
            };
            let is_argument =
                matches!(memory, Memory::Buffer(buffer) if self.program[buffer].kind != BufferKind::Temporary);
            if is_written && (is_argument || self.uses.counts(memory).0 > inside.counts(memory).0 || is_repeated) {
                results.push((original, own));
            }
        }
        let mut body = vec![stmt];
        substitute(self.program, &mut body, &renamed);
        as_variables(&mut body, &scalars);
        kernel.body.extend(body);
        let mut after = vec![];
        for (original, own) in results {
            let [on_device, on_host] = [Side::Device, Side::Host].map(|side| {
                let buffer = self
                    .program
                    .add_buffer(own.ty, Buffer::temporary(self.program.var_name(own).clone(), vec![], side));
                host.push(Stmt::Declare(buffer));
                Element { buffer, indices: vec![] }
            });
            kernel.body.push(Stmt::store(on_device.clone(), own));
            let [from, to] = [on_device, on_host.clone()].map(|origin| Slab { origin, axes: vec![] });
            after.extend([Stmt::Transfer(from, to), Stmt::Assign(original, Expr::Load(on_host))]);
        }
        host.push(Stmt::Map(kernel));
        host.extend(after);
    }
}

/// How many maps the host would launch for the statement.
fn launches(scope: &Scope, stmt: &Stmt) -> f64 {
    if matches!(stmt, Stmt::Map(_)) {
        return 1.0;
    }
    let times = if matches!(stmt, Stmt::While(..)) { Scope::UNKNOWN_TRIPS } else { scope.count(stmt.axes()) };
    let inside = scope.about(stmt.axes());
    times * stmt.bodies().into_iter().flatten().map(|inner| launches(&inside, inner)).sum::<f64>()
}

fn as_variables(body: &mut [Stmt], scalars: &BTreeMap<BufferId, Var>) {
    walk_mut(body, &mut |stmt| match stmt {
        Stmt::Transfer(from, to) => *stmt = Stmt::store(to.origin.clone(), Expr::Load(from.origin.clone())),
        Stmt::Declare(buffer) => {
            if let Some((var, ty)) = scalars.get(buffer).zip(buffer.ty.scalar()) {
                *stmt = Stmt::set(*var, Expr::number(0, ty));
            }
        }
        _ => {}
    });
    stage_in_variables(body, &mut |element, _| scalars.get(&element.buffer).copied());
}
