//! Cuts a kernel that is over the size budget into several, because a compiler's time grows faster than its input.
//!
//! ```text
//! map i                    map i: s[i] = f(x[i])
//!     s = f(x[i])    =>    map i: y[i] = g(s[i])
//!     y[i] = g(s)
//! ```
//!
//! Cuts go between the outermost statements of the map's body. A variable that is needed across one passes through a
//! temporary with an element for each iteration. No cut goes across a jump, an alias or a private buffer.

use crate::analysis::{Effects, Memory, size};
use crate::edit::{each_list, instance};
use crate::ir::{Axis, Buffer, Element, Expr, Map, Program, Side, Stmt};
use crate::{Context, Pass, Rewrite};
use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

/// NVRTC takes a few seconds for a kernel of this size.
pub const BUDGET: usize = 20_000;
/// So that the small programs of tests are cut too.
const FORCED_BUDGET: usize = 16;

pub const PASS: Pass = Pass { name: "cut-oversized", run: cut_oversized_kernels };

fn cut_oversized_kernels(program: &mut Program, context: &mut Context) {
    let budget = if context.strategy.split { FORCED_BUDGET } else { BUDGET };
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            match stmt {
                Stmt::Map(map) if !site.in_map && map.side == Side::Device && size(&map.body) > budget => {
                    let origin = map.origin.clone();
                    let kernels = cut(program, map, budget, list);
                    context.remark(&origin, Rewrite::CutIntoKernels(kernels));
                }
                _ => list.push(stmt),
            }
        }
    });
}

/// Returns the number of parts.
fn cut(program: &mut Program, map: Map, budget: usize, list: &mut Vec<Stmt>) -> usize {
    let effects: Vec<_> = map.body.iter().map(|stmt| Effects::of_one(program, stmt)).collect();
    let mut last_use = BTreeMap::new();
    for (position, one) in effects.iter().enumerate() {
        last_use.extend(one.reads.union(&one.writes).map(|memory| (*memory, position)));
    }
    let can_cut = !effects.iter().any(|one| one.jumps) && map.axes.iter().all(|axis| !axis.extent().has_load());
    let (mut live, mut part, mut part_size, mut parts) = (BTreeSet::new(), vec![], 0, 1);
    for (position, stmt) in map.body.iter().enumerate() {
        let is_passable = |memory: &Memory| matches!(memory, Memory::Var(var) if var.ty.scalar().is_some());
        part_size += size(from_ref(stmt));
        if can_cut && part_size > budget / 2 && !part.is_empty() && live.iter().all(is_passable) {
            let mut loads = vec![];
            for memory in &live {
                let Memory::Var(var) = *memory else { continue };
                let shape = map.axes.iter().map(|axis| axis.extent().at_least(0).simplified()).collect();
                let buffer =
                    program.add_buffer(var.ty, Buffer::temporary(program.var_name(var).clone(), shape, map.side));
                let indices = map.axes.iter().map(|axis| Expr::from(axis.var) - axis.start.clone()).collect();
                let element = Element { buffer, indices };
                list.push(Stmt::Declare(buffer));
                part.push(Stmt::store(element.clone(), var));
                loads.push(Stmt::set(var, Expr::Load(element)));
            }
            list.push(own_map(program, &map, &std::mem::replace(&mut part, loads)));
            (part_size, parts) = (size(from_ref(stmt)), parts + 1);
        }
        live.extend(effects[position].writes.iter().filter(|memory| matches!(memory, Memory::Var(_) | Memory::Aim(_))));
        live.extend(stmt.declared().map(Memory::Buffer));
        live.retain(|memory| last_use[memory] > position);
        part.push(stmt.clone());
    }
    list.push(own_map(program, &map, &part));
    parts
}

fn own_map(program: &mut Program, map: &Map, body: &[Stmt]) -> Stmt {
    let axes: Vec<_> =
        map.axes.iter().map(|axis| Axis { var: program.add_var_like(axis.var), ..axis.clone() }).collect();
    let body = instance(program, body, map.axes.iter().zip(&axes).map(|(old, new)| (old.var, new.var.into())));
    Stmt::Map(map.with(axes, body))
}
