//! Turns temporaries of one element into variables.
//!
//! ```text
//! declare s[1]                s = x[i]
//! s[0] = x[i]           =>    y[i] = s * s
//! y[i] = s[0] * s[0]
//! ```
//!
//! Needs their address not to be taken. A map further in than the declaration may read the element or reduce into it,
//! but not both, and may not assign it.

use crate::Pass;
use crate::analysis::{Memory, Mode, accesses, incoming_variables, own_accesses, walk};
use crate::edit::walk_mut;
use crate::ir::{BufferId, BufferKind, Expr, Program, Side, Stmt};
use crate::schedule::stage_in_variables;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::slice::from_ref;

pub const PASS: Pass = Pass { name: "promote-scalars", run: |program, _| promote_scalars(program) };

fn promote_scalars(program: &mut Program) {
    let mut body = std::mem::take(&mut program.body);
    let mut candidates = BTreeSet::new();
    survey(program, &body, false, &mut candidates);
    let mut assigned = BTreeSet::new();
    walk(&body, &mut |stmt| {
        own_accesses(program, stmt, &mut |access| match (stmt, access.memory) {
            (Stmt::Declare(declared), Memory::Buffer(buffer)) if *declared == buffer => {}
            (_, Memory::Buffer(buffer)) if access.element.is_none() => _ = candidates.remove(&buffer),
            (_, Memory::Buffer(buffer)) if access.mode == Mode::Write => _ = assigned.insert(buffer),
            _ => {}
        });
    });
    let vars: HashMap<_, _> = candidates
        .into_iter()
        .map(|buffer| (buffer, program.add_var(program[buffer].name.clone(), buffer.ty)))
        .collect();
    stage_in_variables(&mut body, &mut |element, _| vars.get(&element.buffer).copied());
    walk_mut(&mut body, &mut |stmt| match stmt {
        // Without an assignment, the variable would belong to the code outside.
        Stmt::Declare(buffer) if !assigned.contains(buffer) => {
            if let Some((var, ty)) = vars.get(buffer).zip(buffer.ty.scalar()) {
                *stmt = Stmt::set(*var, Expr::number(0, ty));
            }
        }
        _ => {}
    });
    if !vars.is_empty() {
        let incoming = incoming_variables(program, &body);
        vars.values().filter(|var| incoming.contains(var)).for_each(|var| program.allow_unset(*var));
    }
    program.body = body;
}

fn survey(program: &Program, list: &[Stmt], in_map: bool, candidates: &mut BTreeSet<BufferId>) {
    for stmt in list {
        if let Stmt::Declare(id) = stmt {
            let buffer = &program[*id];
            let is_single = buffer.shape.iter().all(|extent| extent.is_number(1)) && id.ty.scalar().is_some();
            if buffer.kind == BufferKind::Temporary && is_single && (in_map || buffer.side == Side::Host) {
                candidates.insert(*id);
            }
        }
        let is_map = matches!(stmt, Stmt::Map(_));
        if is_map {
            let mut modes = BTreeMap::new();
            for access in accesses(program, from_ref(stmt)) {
                let is_alike = *modes.entry(access.memory).or_insert(access.mode) == access.mode;
                let is_allowed = match access.mode {
                    Mode::Read => true,
                    Mode::Update(Some(_)) => matches!(stmt, Stmt::Map(map) if in_map || map.side == Side::Host),
                    Mode::Write | Mode::Update(None) => false,
                };
                if let Memory::Buffer(buffer) = access.memory
                    && !(is_alike && is_allowed)
                {
                    candidates.remove(&buffer);
                }
            }
        }
        stmt.bodies().into_iter().for_each(|inner| survey(program, inner, in_map || is_map, candidates));
    }
}
