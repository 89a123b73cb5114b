//! Transposes an array for the length of a loop that keeps working down its columns, as an orthogonalisation does.
//!
//! ```text
//! for k                                    map i, j: T[i, j] = A[i, j]      with the stride of 1 along i
//!     map j                                for k
//!         map i: s += A[i, k] * A[i, j]  =>    map j
//!         map i: A[i, j] -= s * A[i, k]            ... T in place of A ...
//!                                          map i, j: A[i, j] = T[i, j]
//! ```
//!
//! The columns are too few for a thread each, so neighbouring threads go down one column, and would share no cache line.
//! Needs every use in the loop to name its element. It takes a second copy of the array.

use crate::analysis::{Effects, Memory, Scope, any, has_map, own_accesses};
use crate::edit::{edit_elements, on_body, over_elements};
use crate::ir::{Buffer, BufferId, Element, Expr, Origin, Program, Side, Stmt, Var};
use crate::{Context, Pass, Rewrite};
use std::collections::BTreeMap;

/// Passes down all the columns that repay the two copies.
const FEWEST_PASSES: f64 = 16.0;
/// By this factor they must outnumber all other accesses.
const MAJORITY: f64 = 4.0;
/// From this many columns for each multiprocessor, each gets a thread, and the layout is right as it is.
const MANY_COLUMNS: f64 = 256.0;

pub const PASS: Pass = Pass { name: "transposes", run: transpose_for_loops };

fn transpose_for_loops(program: &mut Program, context: &mut Context) {
    // A message may land in the array at any time.
    if !any(&program.body, |stmt| matches!(stmt, Stmt::Message(_))) {
        on_body(program, |program, body| in_list(program, context, &Scope::default(), body));
    }
}

/// The outermost loop goes first, so that those inside it share its copies.
fn in_list(program: &mut Program, context: &mut Context, scope: &Scope, list: &mut Vec<Stmt>) {
    for mut stmt in std::mem::take(list) {
        let mut after = vec![];
        if matches!(stmt, Stmt::For(_) | Stmt::While(..)) {
            for (array, fastest) in worth_transposing(program, scope, &stmt) {
                let origin = if let Stmt::For(repeated) = &stmt { repeated.origin.clone() } else { Origin::default() };
                context.remark(&origin, Rewrite::Transposed(program[array].name.clone()));
                let twin = twin(program, array, fastest);
                edit_elements(std::slice::from_mut(&mut stmt), &mut |element| {
                    element.buffer = if element.buffer == array { twin } else { element.buffer };
                });
                list.extend([Stmt::Declare(twin), copy(program, array, twin, &origin)]);
                after.push(copy(program, twin, array, &origin));
            }
        }
        if !matches!(stmt, Stmt::Map(_)) {
            let inside = scope.about(stmt.axes());
            stmt.bodies_mut().into_iter().for_each(|body| in_list(program, context, &inside, body));
        }
        list.push(stmt);
        list.extend(after);
    }
}

/// Each with the dimension that should be its fastest.
fn worth_transposing(program: &Program, scope: &Scope, repeated: &Stmt) -> Vec<(BufferId, usize)> {
    let effects = Effects::of_one(program, repeated);
    if effects.jumps || effects.touches(Memory::World) {
        return vec![];
    }
    let mut census = Census { program, arrays: BTreeMap::new() };
    census.count(scope, repeated, Place { times: 1.0, iterations: 1.0, neighbours: None, is_optional: false });
    let choice = |(array, walks): (BufferId, Walks)| {
        let Buffer { side, shape, strides, len, .. } = &program[array];
        let (fastest, along) = walks.along.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let is_possible = effects.writes.contains(&Memory::Buffer(array))
            && *side == Side::Device
            && shape.len() > 1
            && shape.iter().all(|extent| effects.is_steady(program, extent));
        // A stride that is not known may be 1.
        let is_strided = strides.iter().enumerate().any(|(other, stride)| other != fastest && stride.is_number(1));
        let pays = along >= FEWEST_PASSES * scope.guess(len) && along >= MAJORITY * (walks.all - along);
        (is_possible && is_strided && pays).then_some((array, fastest))
    };
    census.arrays.into_iter().filter_map(choice).collect()
}

/// How often an array is accessed.
#[derive(Default)]
struct Walks {
    /// Infinite if an access relies on the layout.
    all: f64,
    /// By the dimension in which neighbouring threads then differ.
    along: BTreeMap<usize, f64>,
}

#[derive(Clone, Copy)]
struct Place {
    /// How often it is reached.
    times: f64,
    /// Of the maps around it.
    iterations: f64,
    neighbours: Option<Var>,
    /// A flag may rule it out, and a caller may then pass no array at all.
    is_optional: bool,
}

struct Census<'a> {
    program: &'a Program,
    arrays: BTreeMap<BufferId, Walks>,
}

impl Census<'_> {
    fn count(&mut self, scope: &Scope, stmt: &Stmt, place: Place) {
        let moves_one_element = matches!(stmt, Stmt::Transfer(from, _) if from.axes.is_empty());
        own_accesses(self.program, stmt, &mut |access| {
            let Memory::Buffer(array) = access.memory else { return };
            let walks = self.arrays.entry(array).or_default();
            walks.all += if access.element.is_some() || moves_one_element { place.times } else { f64::INFINITY };
            let indices = access.element.iter().flat_map(|element| element.indices.iter().enumerate());
            let mut walked = indices.filter(|(_, index)| place.neighbours.is_some_and(|var| index.uses(var)));
            if let (Some((dimension, _)), None, false) = (walked.next(), walked.next(), place.is_optional) {
                *walks.along.entry(dimension).or_default() += place.times;
            }
        });
        let (machine, points) = (&self.program.machine, scope.count(stmt.axes()));
        let inner = match stmt {
            Stmt::Map(map) => {
                let is_shared_out = !has_map(&map.body)
                    && points >= machine.warp.into()
                    && place.iterations < machine.times(MANY_COLUMNS);
                let only = if let [axis] = &map.axes[..] { Some(axis.var) } else { None };
                let (times, iterations) = (place.times * points, place.iterations * points);
                Place { times, iterations, neighbours: only.filter(|_| is_shared_out), ..place }
            }
            Stmt::If(condition, ..) => {
                let is_flag = |part: &&Expr| part.has_load() || !scope.axes().any(|axis| part.uses(axis.var));
                Place { is_optional: place.is_optional || condition.conjuncts().iter().any(is_flag), ..place }
            }
            Stmt::While(..) => Place { times: place.times * Scope::UNKNOWN_TRIPS, ..place },
            _ => Place { times: place.times * points, ..place },
        };
        let scope = scope.about(stmt.axes());
        stmt.bodies().into_iter().flatten().for_each(|stmt| self.count(&scope, stmt, inner));
    }
}

fn twin(program: &mut Program, array: BufferId, fastest: usize) -> BufferId {
    let Buffer { name, shape, .. } = program[array].clone();
    let mut twin = Buffer::temporary(format!("{name}_transposed"), shape, Side::Device);
    twin.make_fastest(fastest);
    program.add_buffer(array.ty, twin)
}

fn copy(program: &mut Program, from: BufferId, to: BufferId, origin: &Origin) -> Stmt {
    over_elements(program, from, origin, |own| Stmt::store(Element { buffer: to, ..own.clone() }, Expr::Load(own)))
}
