//! Gives a step one shape, whatever its size and spelling. A sum is one update, and shares a kernel with what sets and
//! reads its scalar.

use super::early::is_sum;
use crate::analysis::{Effects, Memory};
use crate::edit::walk_mut;
use crate::ir::{Buffer, BufferKind, Map, Program, Stmt, Target};
use crate::schedule::stage_in_variables;
use std::collections::BTreeMap;

/// Each may double the length of the term.
const MOST_FACTORS: usize = 4;

/// `None` if the step declares something that is not a scalar of one run of such kernels.
pub fn with_scalars_in_variables(program: &mut Program, step: &[Stmt]) -> Option<Vec<Stmt>> {
    let (mut vars, mut kernels, mut step) = (BTreeMap::new(), vec![], step.to_vec());
    walk_mut(&mut step, &mut inline_factors);
    for stmt in &step {
        match stmt {
            Stmt::Declare(id) if is_scalar(&program[*id]) => {
                _ = vars.insert(*id, program.add_var(program[*id].name.clone(), id.ty))
            }
            Stmt::Map(map) => kernels.push((map, Effects::of_one(program, stmt))),
            _ => return None,
        }
    }
    let share_a_scalar =
        |a: &Effects, b: &Effects| vars.keys().any(|id| [a, b].iter().all(|of| of.touches(Memory::Buffer(*id))));
    let runs: Vec<_> = kernels.chunk_by(|(_, a), (_, b)| share_a_scalar(a, b)).collect();
    let users =
        |id| runs.iter().filter(|run| run.iter().any(|(_, effects)| effects.touches(Memory::Buffer(id)))).count();
    vars.keys().all(|id| users(*id) == 1).then_some(())?;
    let joined = runs.iter().map(|run| match run {
        [(only, effects)] if !share_a_scalar(effects, effects) => Some(Stmt::Map((*only).clone())),
        _ => one_kernel(run.iter().map(|(map, _)| *map).collect()),
    });
    let mut step = joined.collect::<Option<Vec<_>>>()?;
    stage_in_variables(&mut step, &mut |element, _| vars.get(&element.buffer).copied());
    Some(step)
}

fn inline_factors(stmt: &mut Stmt) {
    let Stmt::Map(Map { body, axes, .. }) = stmt else { return };
    let ([factors @ .., Stmt::Update(update)], false) = (body.as_slice(), axes.is_empty()) else { return };
    if factors.len() > MOST_FACTORS {
        return;
    }
    let mut update = update.clone();
    for factor in factors.iter().rev() {
        let Stmt::Assign(Target::Var(var), value) = factor else { return };
        if update.to == Target::Var(*var) || update.to.indices().iter().any(|index| index.uses(*var)) {
            return;
        }
        update.value.substitute(&|used| (used == *var).then(|| value.clone()));
    }
    *body = vec![Stmt::Update(update)];
}

fn is_scalar(buffer: &Buffer) -> bool {
    buffer.kind == BufferKind::Temporary && buffer.shape.iter().all(|extent| extent.is_number(1))
}

fn one_kernel(run: Vec<&Map>) -> Option<Stmt> {
    let mut whole = run[0].axes.is_empty().then(|| run[0].with(vec![], vec![]))?;
    for map in run {
        (map.side == whole.side).then_some(())?;
        whole.origin.add(&map.origin);
        whole.body.extend(if map.axes.is_empty() {
            map.body.clone()
        } else {
            vec![Some(Stmt::Map(map.clone())).filter(is_sum)?]
        });
    }
    Some(Stmt::Map(whole))
}
