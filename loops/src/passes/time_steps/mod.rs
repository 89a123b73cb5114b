//! Runs the stages of a time step, and several steps, in one pass over memory.
//!
//! ```text
//! for t                                          for pair
//!     map i: v[i] = u[i - 1] + u[i + 1]    =>        map i: u_next[i] = u[i - 1] + u[i + 1]
//!     map i: u[i] = v[i]                             map i: u[i] = u_next[i - 1] + u_next[i + 1]
//!                                                for t in the rest: as before
//! ```
//!
//! Needs a host loop around device maps that only assign elements, under masks or not. Each array that carries values from step to step
//! gets a twin; a pass reads one of the pair and writes the other, and recomputes whatever lay between. Passes come in
//! twos, so that the results end where they began, and the original loop runs the steps that are left.

mod evaluate;
mod masks;
mod stages;

use super::tidy::tidy_expressions;
use crate::analysis::{Cost, Scope, Uses, accesses, size};
use crate::edit::{each_list, edit_elements};
use crate::ir::{Axis, Buffer, BufferId, BufferKind, Expr, For, Map, Program, Stmt, Target, Type};
use crate::{Context, Pass, Rewrite};
use evaluate::Sweep;
use stages::Stages;
use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

/// A pass is copied for each row that a thread takes, so it must stay small.
const MOST_SIZE: usize = 900;
/// Points from which a pass is limited by throughput and not by latency.
const LARGE: f64 = 1e6;

pub const PASS: Pass = Pass { name: "time-steps", run: fuse_time_steps };

fn fuse_time_steps(program: &mut Program, context: &mut Context) {
    let uses = Uses::of(program, &program.body);
    let forced = context.strategy.steps;
    each_list(program, &mut |program, site, list| {
        for mut stmt in std::mem::take(list) {
            if let Stmt::For(time) = &mut stmt
                && !site.in_map
                && let Some(stages) = Stages::of(program, &uses, time)
                && let Some(steps) =
                    forced.or_else(|| best_steps(program, &site.scope, &stages, time)).filter(|steps| *steps > 0)
            {
                context.remark(&time.origin, Rewrite::StepsInAPass(steps));
                let points: f64 = stages.domain.iter().map(|extent| site.scope.guess(extent)).product();
                let is_large = points >= LARGE || context.strategy.rows.is_some();
                put_passes_before(program, &site.scope, &stages, time, (steps, is_large), list);
            }
            list.push(stmt);
        }
    });
}

/// Leaves `time` with the steps that remain.
fn put_passes_before(
    program: &mut Program,
    scope: &Scope,
    stages: &Stages,
    time: &mut For,
    (most, is_large): (u32, bool),
    list: &mut Vec<Stmt>,
) {
    let mut twins = BTreeMap::new();
    for &array in &stages.carried {
        let name = format!("{}_next", program[array].name).into();
        let twin = program.add_buffer(array.ty, Buffer { name, kind: BufferKind::Temporary, ..program[array].clone() });
        list.push(Stmt::Declare(twin));
        twins.insert(array, twin);
    }
    let is_symbolic = time.axis.extent().as_int().is_none();
    for steps in if most == 1 || is_symbolic { vec![most] } else { vec![most, 1] } {
        let spare = (time.axis.extent() - i64::from(stages.leaves_results_elsewhere)).at_least(0);
        let pairs = Expr::select(stages.has_elements.clone(), spare / i64::from(2 * steps), 0.into()).simplified();
        let pair = Axis::upto(program.add_index("pair"), pairs.clone());
        let first = time.axis.start.clone() + Expr::from(pair.var) * i64::from(2 * steps);
        let inside = scope.inside(program, from_ref(&pair), &[]);
        let passes = [first.clone(), first + i64::from(steps)]
            .map(|first| with_probes(program, &inside, &Sweep { stages, twins: &twins, first, steps }, is_large));
        let [Some(there), Some(mut back)] = passes else { continue };
        edit_elements(&mut back, &mut |element| {
            if let Some((array, twin)) = twins.iter().find(|(array, twin)| [**array, **twin].contains(&element.buffer))
            {
                element.buffer = if element.buffer == *array { *twin } else { *array };
            }
        });
        list.push(Stmt::For(For::new(pair, [there, back].concat(), time.origin.clone())));
        time.axis.start = (time.axis.start.clone() + pairs * i64::from(2 * steps)).simplified();
    }
}

fn with_probes(program: &mut Program, scope: &Scope, pass: &Sweep<'_>, is_large: bool) -> Option<Vec<Stmt>> {
    let probes = Some(pass.probes(program, scope)?).filter(|code| !code.is_empty());
    let probes = probes.map(|code| pass.stages.template.with(vec![], code));
    Some(probes.into_iter().chain([as_map(program, scope, pass, is_large)?]).map(Stmt::Map).collect())
}

/// A large pass gets a second version, with no tests along the slow axes, for the points away from their ends. Tests
/// along the last axis stay in both, so that the threads of a warp agree on which to run.
fn as_map(program: &mut Program, scope: &Scope, pass: &Sweep<'_>, is_large: bool) -> Option<Map> {
    let domain = pass.stages.domain.iter();
    let axes: Vec<_> = domain.map(|extent| Axis::upto(program.add_index("x"), extent.clone())).collect();
    let (mut body, mut interior) = pass.at(program, scope, &axes)?;
    interior.splice(axes.len() - 1.., axes.last().cloned());
    if is_large && interior != axes {
        let tests = interior.iter().zip(&axes).filter(|(inner, whole)| inner != whole).flat_map(|(axis, _)| {
            [axis.start.clone().less_or_equal(axis.var), Expr::from(axis.var).less(axis.end.clone())]
        });
        body = vec![Stmt::If(tests.reduce(Expr::and)?, pass.at(program, scope, &interior)?.0, body)];
    }
    tidy_expressions(program, &mut body);
    Some(pass.stages.template.with(axes, body))
}

fn best_steps(program: &mut Program, scope: &Scope, stages: &Stages, time: &For) -> Option<u32> {
    let inside = scope.about(from_ref(&time.axis));
    let maps = time.body.iter().filter_map(|stmt| if let Stmt::Map(map) = stmt { Some(map) } else { None });
    let mut best = (0, 0.9 * maps.map(|map| duration(program, &inside, map)).sum::<f64>());
    let in_place = stages.carried.iter().map(|array| (*array, *array)).collect();
    for steps in [1, 2, 4, 6].into_iter().filter(|steps| scope.trips(&time.axis) >= f64::from(4 * steps)) {
        let Some(map) =
            as_map(program, &inside, &Sweep { stages, twins: &in_place, first: time.axis.var.into(), steps }, false)
        else {
            break;
        };
        let each = duration(program, &inside, &map) / f64::from(steps);
        if size(&map.body) > MOST_SIZE || (steps > 1 && each > best.1) {
            break;
        } else if each < best.1 {
            best = (steps, each);
        }
    }
    Some(best.0)
}

/// The time of a map as a kernel, in units of [`Cost`].
fn duration(program: &Program, scope: &Scope, map: &Map) -> f64 {
    let points = scope.count(&map.axes);
    let is_streamed = |buffer: &BufferId| scope.guess(&program[*buffer].len) * 4.0 >= points;
    // Memory that is stored only in part is read first.
    let masked = map.body.iter().filter(
        |stmt| matches!(stmt, Stmt::If(mask, ..) if mask.any(&|part| !part.is_exact() && part.ty() != Type::BOOL)),
    );
    let filled = masked
        .flat_map(|stmt| accesses(program, from_ref(stmt)))
        .filter_map(|access| Some((access.element?.buffer, false)));
    let streams: BTreeSet<_> = (accesses(program, &map.body).iter())
        .filter_map(|access| Some((access.element?.buffer, access.writes())))
        .chain(filled)
        .filter(|(buffer, _)| is_streamed(buffer))
        .collect();
    let traffic: f64 = streams.iter().map(|(buffer, _)| Cost::traffic(program, *buffer)).sum();
    // Rows that run side by side share about half of their values, and nearly all that are the same in every row.
    let mut varying: Vec<_> = map.axes.iter().take(1).map(|axis| axis.var).collect();
    let (own, common): (Vec<_>, Vec<_>) = map.body.iter().cloned().partition(|stmt| {
        let Stmt::Assign(Target::Var(var), value) = stmt else { return true };
        let varies = varying.iter().any(|var| value.uses(*var));
        varying.extend(varies.then_some(var));
        varies
    });
    let cost = |part: &[Stmt]| Cost::of(program, &scope.about(&map.axes), part).total();
    let arithmetic = 0.5 * cost(&own) + 0.1 * cost(&common);
    let busy_threads = points.max(program.machine.times(512));
    program.machine.launch() / 2.0 + (points * traffic).hypot(busy_threads * arithmetic)
}
