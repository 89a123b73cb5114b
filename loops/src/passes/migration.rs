//! Moves a loop of the host, with the scalars that it steers by, into one kernel. Whether that pays is for its caller to know.

use crate::analysis::{Effects, Memory, Uses};
use crate::edit::{substitute, walk_mut};
use crate::ir::{
    Buffer, BufferId, BufferKind, Element, Expr, Map, Origin, Parameter, Program, Side, Slab, Stmt, Target, Update, Var,
};
use crate::reduction::is_shareable;
use crate::schedule::stage_in_variables;
use std::collections::{BTreeMap, HashMap};
use std::slice::from_ref;

pub struct Migration {
    /// Host code that readies the scalars, and that fetches those which are needed afterwards.
    pub before: Vec<Stmt>,
    pub after: Vec<Stmt>,
    pub kernel: Map,
}

impl Migration {
    pub fn is_possible(program: &Program, stmt: &Stmt) -> bool {
        can_move(program, stmt) && has_known_buffers(program, stmt)
    }

    /// `is_needed` says whether a scalar that the loop writes may be read afterwards.
    pub fn of(program: &mut Program, uses: &Uses, stmt: Stmt, is_needed: &dyn Fn(Memory) -> bool) -> Self {
        let mut host = vec![];
        let (inside, effects) = (Uses::of(program, from_ref(&stmt)), Effects::of_one(program, &stmt));
        let mut kernel = Map::new(vec![], vec![], Side::Device, Origin::default());
        stmt.walk(&mut |inner| match inner {
            Stmt::For(repeated) if kernel.origin.elements.is_empty() => kernel.origin.add(&repeated.origin),
            Stmt::Map(map) => kernel.origin.add(&map.origin),
            _ => {}
        });
        let (mut scalars, mut renamed, mut results) = (BTreeMap::new(), HashMap::new(), vec![]);
        for &memory in effects.reads.union(&effects.writes) {
            let (is_written, is_confined) = (effects.writes.contains(&memory), uses.are_all_in(&inside, memory));
            let (original, own) = match memory {
                Memory::Var(var) if is_written && (!is_confined || is_parameter(program, var)) => {
                    let own = program.add_var_like(var);
                    // Its value from before the loop is passed, whether or not it has one.
                    program.allow_unset(var);
                    renamed.insert(var, own.into());
                    kernel.body.push(Stmt::set(own, var));
                    (Target::Var(var), own)
                }
                Memory::Buffer(buffer) if is_host_scalar(program, buffer) => {
                    let own = program.add_var(program[buffer].name.clone(), buffer.ty);
                    program.allow_unset(own);
                    scalars.insert(buffer, own);
                    if is_confined && program[buffer].kind == BufferKind::Temporary {
                        continue;
                    }
                    let element = Element { buffer, indices: vec![0.into(); program[buffer].shape.len()] };
                    let passed = program.add_var_like(own);
                    host.push(Stmt::set(passed, Expr::Load(element.clone())));
                    kernel.body.push(Stmt::set(own, passed));
                    (Target::Element(element), own)
                }
                _ => continue,
            };
            let is_argument = matches!(memory, Memory::Buffer(buffer) if program[buffer].kind != BufferKind::Temporary);
            if is_written && (is_argument || is_needed(memory)) {
                results.push((original, own));
            }
        }
        let mut body = vec![stmt];
        substitute(program, &mut body, &renamed);
        as_variables(&mut body, &scalars);
        kernel.body.extend(body);
        let mut after = vec![];
        for (original, own) in results {
            let [on_device, on_host] = [Side::Device, Side::Host].map(|side| {
                let buffer = program.add_buffer(own.ty, Buffer::temporary(program.var_name(own).clone(), vec![], side));
                host.push(Stmt::Declare(buffer));
                Element { buffer, indices: vec![] }
            });
            kernel.body.push(Stmt::store(on_device.clone(), own));
            let [from, to] = [on_device, on_host.clone()].map(|origin| Slab { origin, axes: vec![] });
            after.extend([Stmt::Transfer(from, to), Stmt::Assign(original, Expr::Load(on_host))]);
        }
        Self { before: host, kernel, after }
    }
}

fn is_host_scalar(program: &Program, id: BufferId) -> bool {
    let buffer = &program[id];
    let is_plain = matches!(buffer.kind, BufferKind::Temporary | BufferKind::Argument { may_alias: false });
    buffer.side == Side::Host && is_plain && buffer.len.is_number(1) && id.ty.scalar().is_some()
}

fn is_parameter(program: &Program, var: Var) -> bool {
    program.parameters.iter().any(|parameter| matches!(parameter, Parameter::Value { var: own, .. } if *own == var))
}

fn can_move(program: &Program, stmt: &Stmt) -> bool {
    let is_foreign = |part: &Expr| match part {
        Expr::Load(element) => !is_host_scalar(program, element.buffer),
        _ => part.is_opaque(),
    };
    let is_single = |slab: &Slab| slab.axes.iter().all(|axis| axis.extent.is_number(1));
    let is_scalar = |to: &Target| match to {
        Target::Var(var) => var.ty.scalar().is_some(),
        Target::Element(element) => is_host_scalar(program, element.buffer),
    };
    !stmt.exprs().iter().any(|expr| expr.any(&is_foreign))
        && match stmt {
            Stmt::Map(map) => {
                map.side == Side::Device
                    && map.block_size.is_none()
                    && (!map.axes.is_empty() || is_shareable(&map.body))
            }
            Stmt::For(_) | Stmt::While(..) | Stmt::If(..) => {
                stmt.bodies().into_iter().flatten().all(|inner| can_move(program, inner))
            }
            Stmt::Assign(to, _) | Stmt::Update(Update { to, .. }) => is_scalar(to),
            Stmt::Declare(id) => {
                let buffer = &program[*id];
                is_host_scalar(program, *id) || (buffer.side == Side::Device && buffer.kind == BufferKind::Temporary)
            }
            Stmt::Transfer(from, to) => {
                is_single(from) && [from, to].iter().any(|slab| is_host_scalar(program, slab.origin.buffer))
            }
            Stmt::Break | Stmt::Continue => true,
            _ => false,
        }
}

/// The host reserves the loop's buffers ahead of it, so their sizes may follow its counters but not its scalars.
fn has_known_buffers(program: &Program, stmt: &Stmt) -> bool {
    let mut effects = Effects::of_one(program, stmt);
    stmt.walk(&mut |inner| inner.axes().iter().for_each(|axis| _ = effects.writes.remove(&Memory::Var(axis.var))));
    !stmt.any(&|inner| inner.declared().is_some_and(|buffer| !effects.keeps(program, &program[buffer].len)))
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
