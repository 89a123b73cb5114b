//! Opens a kernel in which wide maps have been found, so that each is a launch of its own and other passes can see it.
//!
//! ```text
//! map                                 map: s[] = x[0]
//!     s = x[0]                  =>    map i: y[i] = s[] * x[i]
//!     map i: y[i] = s * x[i]
//! ```
//!
//! Loops and branches that the host can steer go to the host. Values that pass between launches go through memory.

use crate::analysis::{Effects, Memory, any, escapes, walk};
use crate::edit::{instance, walk_mut};
use crate::ir::{Buffer, Element, Expr, Map, Program, Side, Stmt, Target, Var};
use crate::passes::distribute::widen;
use crate::schedule::stage_in_elements;
use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

pub fn apart(program: &mut Program, kernel: Map) -> Vec<Stmt> {
    let has_tiles = any(&kernel.body, |stmt| matches!(stmt, Stmt::Map(map) if map.block_size.is_some()));
    let assigned = Effects::of(program, &kernel.body);
    let mut axes = BTreeSet::new();
    walk(&kernel.body, &mut |stmt| axes.extend(stmt.axes().iter().map(|axis| axis.var)));
    // A variable in a layout cannot move to memory.
    let is_assigned = |part: &Expr| matches!(part, Expr::Var(var) if !axes.contains(var) && assigned.writes.contains(&Memory::Var(*var)));
    let is_possible = crate::edit::reduced_vars(&kernel.body).is_empty()
        && !any(&kernel.body, |stmt| stmt.declared().is_some_and(|buffer| program[buffer].len.any(&is_assigned)))
        && !any(&kernel.body, |stmt| matches!(stmt, Stmt::Aim(..) | Stmt::Label(_) | Stmt::Raw(_)))
        && kernel.axes.iter().all(|axis| !axis.extent().has_load());
    if !is_possible || !(kernel.axes.is_empty() || has_tiles) {
        return vec![Stmt::Map(kernel)];
    }
    let mut on_device = Effects::of(program, &kernel.body);
    on_device.writes.extend(kernel.axes.iter().map(|axis| Memory::Var(axis.var)));
    let mut assignments = BTreeMap::new();
    walk(&kernel.body, &mut |stmt| match stmt {
        Stmt::Assign(Target::Var(var), _) | Stmt::Update(crate::ir::Update { to: Target::Var(var), .. }) => {
            *assignments.entry(*var).or_insert(0) += 1
        }
        _ => {}
    });
    let mut opener = Opener { program, kernel: &kernel, on_device, assignments };
    let Some(mut code) = opener.list(&kernel.body) else { return vec![Stmt::Map(kernel)] };
    let declarations = through_memory(program, &kernel, &mut code);
    finish(program, &kernel, &mut code);
    [declarations, code].concat()
}

struct Opener<'a> {
    program: &'a Program,
    kernel: &'a Map,
    /// Writes the variables that the host does not know.
    on_device: Effects,
    assignments: BTreeMap<Var, usize>,
}

impl Opener<'_> {
    /// Host code, in which each launch is a map with no axes around a part of the list.
    fn list(&mut self, list: &[Stmt]) -> Option<Vec<Stmt>> {
        let (mut code, mut is_open) = (vec![], false);
        for stmt in list {
            let is_for_host = match stmt {
                _ if escapes(stmt) => return None,
                Stmt::Declare(buffer) if self.knows(&self.program[*buffer].len) => true,
                Stmt::Declare(_) => return None,
                Stmt::Assign(Target::Var(var), value) => self.assignments[var] == 1 && self.knows(value),
                Stmt::For(_) | Stmt::If(..) => {
                    crate::analysis::has_map(from_ref(stmt)) && stmt.exprs().into_iter().all(|expr| self.knows(expr))
                }
                _ => false,
            };
            if is_for_host {
                let known = stmt.assigned().into_iter().chain(stmt.axes().iter().map(|axis| axis.var));
                known.for_each(|var| _ = self.on_device.writes.remove(&Memory::Var(var)));
                let mut stmt = stmt.clone();
                for body in stmt.bodies_mut() {
                    *body = self.list(body)?;
                }
                // These depend on nothing that the device does, and so need not end a launch.
                let at = code.len() - usize::from(is_open && stmt.bodies().is_empty());
                is_open &= stmt.bodies().is_empty();
                code.insert(at, stmt);
                continue;
            }
            let is_map = matches!(stmt, Stmt::Map(_));
            match code.last_mut() {
                Some(Stmt::Map(launch)) if is_open && !is_map => launch.body.push(stmt.clone()),
                _ => code.push(Stmt::Map(self.kernel.with(vec![], vec![stmt.clone()]))),
            }
            is_open = !is_map;
        }
        Some(code)
    }

    fn knows(&self, expr: &Expr) -> bool {
        !expr.is_opaque() && self.on_device.is_steady(self.program, expr)
    }
}

fn each_launch(list: &mut Vec<Stmt>, visit: &mut impl FnMut(&mut Map)) {
    for stmt in list {
        match stmt {
            Stmt::Map(launch) => visit(launch),
            _ => stmt.bodies_mut().into_iter().for_each(|body| each_launch(body, visit)),
        }
    }
}

/// Keeps in memory the variables that a launch takes from another, or from its own last run. Returns their declarations.
fn through_memory(program: &mut Program, kernel: &Map, code: &mut Vec<Stmt>) -> Vec<Stmt> {
    let (mut written, mut incoming) = (BTreeSet::new(), BTreeSet::new());
    each_launch(code, &mut |launch| {
        written.extend(Effects::of(program, &launch.body).writes);
        incoming.extend(crate::analysis::incoming_variables(program, &launch.body));
    });
    let mut homes = BTreeMap::new();
    for var in incoming.into_iter().filter(|var| written.contains(&Memory::Var(*var))) {
        let buffer = program.add_buffer(var.ty, Buffer::temporary(program.var_name(var).clone(), vec![], Side::Device));
        homes.insert(var, Element { buffer, indices: vec![] });
    }
    each_launch(code, &mut |launch| {
        if let [Stmt::Map(map)] = launch.body.as_mut_slice() {
            walk_mut(&mut map.body, &mut |stmt| match stmt {
                Stmt::Update(update) if matches!(update.to, Target::Var(var) if homes.contains_key(&var)) => {
                    update.atomic = true
                }
                _ => {}
            });
            return stage_in_elements(&mut launch.body, &|var| homes.get(&var).cloned());
        }
        let (effects, incoming) =
            (Effects::of(program, &launch.body), crate::analysis::incoming_variables(program, &launch.body));
        for (var, home) in homes.iter().filter(|(var, _)| effects.touches(Memory::Var(**var))) {
            let is_set = launch.body.iter().any(|stmt| stmt.assigned() == [*var]);
            if incoming.contains(var) || !is_set {
                launch.body.insert(0, Stmt::set(*var, Expr::Load(home.clone())));
            }
            launch.body.extend(effects.writes.contains(&Memory::Var(*var)).then(|| Stmt::store(home.clone(), *var)));
        }
    });
    let declarations: Vec<_> = homes.values().map(|home| Stmt::Declare(home.buffer)).collect();
    let mut all: Vec<_> = declarations.iter().filter_map(Stmt::declared).collect();
    declared_outside_launches(code, &mut all);
    for buffer in all.into_iter().filter(|_| !kernel.axes.is_empty()) {
        widen(program, buffer, &kernel.axes, code);
    }
    declarations
}

fn declared_outside_launches(list: &[Stmt], found: &mut Vec<crate::ir::BufferId>) {
    for stmt in list.iter().filter(|stmt| !matches!(stmt, Stmt::Map(_))) {
        found.extend(stmt.declared());
        stmt.bodies().into_iter().for_each(|body| declared_outside_launches(body, found));
    }
}

/// Gives each launch the kernel's axes and variables of its own, and merges it with a map that is all of it.
fn finish(program: &mut Program, kernel: &Map, code: &mut Vec<Stmt>) {
    each_launch(code, &mut |launch| {
        launch.axes.clone_from(&kernel.axes);
        let varies = |bound: &Expr| bound.has_load() || kernel.axes.iter().any(|axis| bound.uses(axis.var));
        if let [Stmt::Map(inner)] = launch.body.as_slice()
            && !inner.axes.iter().any(|axis| varies(&axis.start) || varies(&axis.end))
        {
            *launch = Map { axes: [&kernel.axes[..], &inner.axes].concat(), ..inner.clone() };
        }
        if let Some(Stmt::Map(own)) = instance(program, &[Stmt::Map(launch.clone())], []).pop() {
            *launch = own;
        }
    });
}
