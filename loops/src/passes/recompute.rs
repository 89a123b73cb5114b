//! Computes the elements of a temporary where they are read, when that costs less than storing them.
//!
//! ```text
//! map i: d[i] = x[i + 1] - x[i]    =>    map i: y[i] = (x[i + 1] - x[i]) - (x[i] - x[i - 1])
//! map i: y[i] = d[i] - d[i - 1]
//! ```
//!
//! Needs a map that stores each element once, from inputs that do not change before the last reader. The store stays,
//! for dead-code removal to take.

use super::dead_code::remove_dead_code;
use super::forward::forward;
use super::fuse::MOST_SIZE;
use crate::analysis::{Cost, Effects, Memory, Placement, Scope, Uses, accesses, any, is_short_map, size};
use crate::edit::{Site, each_list, instance};
use crate::ir::{BufferId, BufferKind, Element, Expr, Map, Program, Side, Stmt, Target, Var};
use crate::{Context, Pass};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Which {
    /// Only elements that are copies of others, or constants.
    Copies,
    All,
}

pub const COPIES: Pass =
    Pass { name: "recompute-copies", run: |program, context| recompute_temporaries(program, context, Which::Copies) };
pub const ALL: Pass =
    Pass { name: "recompute", run: |program, context| recompute_temporaries(program, context, Which::All) };

fn recompute_temporaries(program: &mut Program, context: &mut Context, which: Which) {
    let uses = Uses::of(program, &program.body);
    each_list(program, &mut |program, site, list| {
        if !list.iter().any(|stmt| matches!(stmt, Stmt::Map(_))) {
            return;
        }
        let mut effects: Vec<_> = list.iter().map(|stmt| Effects::of_one(program, stmt)).collect();
        let mut readers_of = BTreeMap::<Memory, BTreeSet<usize>>::new();
        for (position, own) in effects.iter().enumerate() {
            own.reads.iter().for_each(|memory| _ = readers_of.entry(*memory).or_default().insert(position));
        }
        for position in 0..list.len() {
            let Stmt::Map(map) = &list[position] else { continue };
            let mut recipes = recipes(program, &uses, map, which);
            // If one statement reads all that the map stores, each output can claim its share of the whole.
            let readers =
                |recipe: &Recipe| readers_of.get(&Memory::Buffer(recipe.buffer)).filter(|readers| readers.len() == 1);
            if recipes.iter().all(|recipe| {
                recipe.outputs == recipes.len() && readers(recipe).is_some() && readers(recipe) == readers(&recipes[0])
            }) {
                recipes.iter_mut().for_each(|recipe| recipe.share = 1.0 / recipe.outputs as f64);
            }
            for recipe in recipes {
                let later = position + 1;
                let memory = Memory::Buffer(recipe.buffer);
                let readers = readers_of.get(&memory).into_iter().flat_map(|readers| readers.range(later..));
                let readers: Vec<_> = readers
                    .filter(|&&reader| effects[reader].reads.contains(&memory))
                    .map(|reader| reader - later)
                    .collect();
                if recipe.can_replace(program, site, &uses, &readers, (&list[later..], &effects[later..])) != Some(true)
                {
                    continue;
                }
                for reader in readers.into_iter().map(|reader| reader + later) {
                    let mut stmt = vec![std::mem::replace(&mut list[reader], Stmt::Break)];
                    recipe.inline(program, &mut stmt);
                    if stmt.len() > 1 {
                        // One statement keeps the positions as they are; forwarding unwraps it.
                        stmt = vec![Stmt::when(Expr::bool(true), stmt)];
                    }
                    stmt[0].bodies_mut().into_iter().for_each(|body| forward(program, body, site.in_map));
                    if let Stmt::Map(map) = &mut stmt[0] {
                        map.origin.add(&recipe.map.origin);
                    }
                    effects[reader] = Effects::of(program, &stmt);
                    effects[reader]
                        .reads
                        .iter()
                        .for_each(|memory| _ = readers_of.entry(*memory).or_default().insert(reader));
                    list[reader] = stmt.remove(0);
                }
                context.note_progress(true);
            }
        }
    });
}

/// How to compute any one element of a buffer.
struct Recipe {
    buffer: BufferId,
    placement: Placement,
    /// Its body computes `value` and stores nothing.
    map: Map,
    value: Var,
    effects: Effects,
    /// Of the original map.
    outputs: usize,
    /// How much of that map's cost goes with this store.
    share: f64,
}

fn recipes(program: &mut Program, uses: &Uses, map: &Map, which: Which) -> Vec<Recipe> {
    let is_plain = |stmt: &Stmt| {
        matches!(stmt, Stmt::Assign(..) | Stmt::Update(_) | Stmt::If(..) | Stmt::For(_)) || is_short_map(stmt)
    };
    if any(&map.body, |stmt| !is_plain(stmt))
        || map.block_size.is_some()
        || map.axes.iter().any(|axis| axis.extent().has_load())
    {
        return vec![];
    }
    let whole = Effects::of_one(program, &Stmt::Map(map.clone()));
    let outputs = whole.writes.iter().filter(|memory| !matches!(memory, Memory::Var(_))).count();
    let recipe = |(position, stmt): (usize, &Stmt)| {
        let Stmt::Assign(Target::Element(to), stored) = stmt else { return None };
        // One of the two writes is the declaration.
        let (reads, writes) = uses.counts(Memory::Buffer(to.buffer));
        if program[to.buffer].kind != BufferKind::Temporary || writes != 2 || reads == 0 {
            return None;
        }
        let placement = Placement::of(program, &whole, &map.axes, to)?;
        let value = program.add_var(program[to.buffer].name.clone(), stored.ty());
        let body = slice(program, &map.body[..position], value, (to, stored));
        let effects = Effects::of(program, &body);
        let is_foreign = |memory: &Memory| {
            !effects.writes.contains(memory) && !map.axes.iter().any(|axis| *memory == Memory::Var(axis.var))
        };
        let is_pure = !effects.reads.iter().any(|memory| is_foreign(memory) && whole.writes.contains(memory));
        let is_copy = Cost::of(program, &Scope::default(), &body).operations == 0.0;
        (is_pure && (is_copy || which == Which::All)).then(|| Recipe {
            buffer: to.buffer,
            placement,
            map: map.with(map.axes.clone(), body),
            value,
            effects,
            outputs,
            share: f64::from(outputs == 1),
        })
    };
    map.body.iter().enumerate().filter_map(recipe).collect()
}

/// The part of `before` that `value = stored` needs.
fn slice(program: &Program, before: &[Stmt], value: Var, (to, stored): (&Element, &Expr)) -> Vec<Stmt> {
    fn drop_effects(list: &mut Vec<Stmt>, reduced: &[Var]) {
        list.retain(|stmt| match stmt {
            Stmt::Assign(to, _) | Stmt::Update(crate::ir::Update { to, .. }) => {
                matches!(to, Target::Var(var) if !reduced.contains(var))
            }
            _ => true,
        });
        list.iter_mut().flat_map(Stmt::bodies_mut).for_each(|inner| drop_effects(inner, reduced));
    }
    let mut body = before.to_vec();
    drop_effects(&mut body, &crate::edit::reduced_vars(before).iter().map(|(var, _)| *var).collect::<Vec<_>>());
    // The store keeps alive what it needs.
    body.push(Stmt::store(Element { buffer: to.buffer, indices: vec![] }, stored.clone()));
    remove_dead_code(program, &mut body);
    body.pop();
    body.push(Stmt::set(value, stored.clone()));
    body
}

/// The reads of a recipe's buffer in one statement.
#[derive(Default)]
struct Reads<'a> {
    count: usize,
    distinct: BTreeSet<&'a Element>,
    /// How often the distinct ones run in all.
    runs: f64,
    is_gathered: bool,
}

impl Recipe {
    /// Whether the recipe can and should replace all the reads of the buffer, which are at these positions in `later`.
    fn can_replace(
        &self,
        program: &Program,
        site: &Site,
        uses: &Uses,
        readers: &[usize],
        (later, effects): (&[Stmt], &[Effects]),
    ) -> Option<bool> {
        let bounds = || self.map.axes.iter().flat_map(|axis| [&axis.start, &axis.end]).chain(self.placement.offsets());
        let disturbs = |other: &Effects| {
            other.jumps
                || !other.writes.is_disjoint(&self.effects.reads)
                || !bounds().all(|bound| other.keeps(program, bound))
        };
        let last = *readers.last()?;
        let inside = site.scope.about(&self.map.axes);
        let (points, once) = (site.scope.count(&self.map.axes), Cost::of(program, &inside, &self.map.body));
        let inputs = streams(program, &inside, &self.map.body, points);
        let input_traffic = |skip: &Effects| -> f64 {
            inputs
                .iter()
                .filter(|input| !skip.reads.contains(&Memory::Buffer(**input)))
                .map(|input| Cost::traffic(program, *input))
                .sum()
        };
        let mut stored = points * Cost::traffic(program, self.buffer);
        stored += self.share * points * (once.total() + input_traffic(&Effects::default()));
        stored += self.share * if site.in_map { 0.0 } else { program.machine.microsecond() / 8.0 };
        let (mut recomputed, mut count) = (0.0, 0);
        for &position in readers {
            let mut reads = Reads::default();
            let side = if site.in_map { self.map.side } else { Side::Host };
            self.survey(program, &site.scope, &later[position], side, 1.0, &mut reads)?;
            // What a team has shared out must not go back to a few of its members.
            let is_shared_out = site.is_laid_out || (site.in_map && site.iterations() < program.machine.times(1));
            if is_shared_out && 2.0 * site.scope.width(&later[position]) < points {
                return None;
            }
            let gathers = if reads.is_gathered {
                (once.accesses - 1.0).max(0.0) * Cost::traffic(program, self.buffer)
            } else {
                0.0
            };
            stored += reads.runs * Cost::ACCESS + reads.runs.min(points) * Cost::traffic(program, self.buffer);
            recomputed +=
                reads.runs * (once.total() + gathers) + reads.runs.min(points) * input_traffic(&effects[position]);
            count += reads.count;
            if size(&later[position..=position]) + reads.distinct.len() * size(&self.map.body) > MOST_SIZE {
                return None;
            }
        }
        let pays = count >= uses.counts(Memory::Buffer(self.buffer)).0 && recomputed <= stored;
        Some(pays && !effects[..=last].iter().any(disturbs))
    }

    /// `None` if there is a read that the recipe cannot stand in for.
    fn survey<'a>(
        &self,
        program: &Program,
        scope: &Scope,
        stmt: &'a Stmt,
        side: Side,
        times: f64,
        reads: &mut Reads<'a>,
    ) -> Option<()> {
        let mut found = vec![];
        stmt.exprs().into_iter().for_each(|expr| self.find(expr, false, &mut found));
        let mut all = 0;
        crate::analysis::own_accesses(program, stmt, &mut |access| {
            all += usize::from(access.memory == Memory::Buffer(self.buffer))
        });
        if all != found.len() || (all > 0 && (side != self.map.side || matches!(stmt, Stmt::While(..)))) {
            return None;
        }
        for (element, is_lazy) in found {
            // An element that is read for certain is inside the buffer.
            let is_stored = (!is_lazy && self.placement.fills(program)) || self.placement.proves_covers(scope, element);
            is_stored.then_some(())?;
            reads.count += 1;
            reads.runs += if reads.distinct.insert(element) { times } else { 0.0 };
            let is_computed = |part: &Expr| matches!(part, Expr::Load(_)) || matches!(part, Expr::Cast(..));
            reads.is_gathered |= element.indices.iter().any(|index| index.any(&is_computed));
        }
        if stmt.bodies().is_empty() {
            return Some(());
        }
        let side = match stmt {
            Stmt::Map(map) => map.side,
            _ => side,
        };
        let times =
            times * if matches!(stmt, Stmt::While(..)) { Scope::UNKNOWN_TRIPS } else { scope.count(stmt.axes()) };
        let scope = scope.within(program, stmt);
        stmt.bodies()
            .into_iter()
            .flatten()
            .try_for_each(|inner| self.survey(program, &scope, inner, side, times, reads))
    }

    /// Each load of the buffer, with whether it is under a condition.
    fn find<'a>(&self, expr: &'a Expr, is_lazy: bool, found: &mut Vec<(&'a Element, bool)>) {
        if let Expr::Load(element) = expr
            && element.buffer == self.buffer
        {
            found.push((element, is_lazy));
        }
        let is_conditional = expr.is_conditional();
        for (position, child) in expr.children().into_iter().enumerate() {
            self.find(child, is_lazy || (is_conditional && position > 0), found);
        }
    }

    fn inline(&self, program: &mut Program, list: &mut Vec<Stmt>) {
        for mut stmt in std::mem::take(list) {
            stmt.bodies_mut().into_iter().for_each(|inner| self.inline(program, inner));
            for expr in stmt.exprs_mut() {
                expr.rewrite(&mut |part| {
                    let Expr::Load(element) = part else { return };
                    if element.buffer == self.buffer {
                        let value = program.add_var_like(self.value);
                        let values =
                            self.placement.axes_at(&element.indices).into_iter().chain([(self.value, value.into())]);
                        list.extend(instance(program, &self.map.body, values));
                        *part = value.into();
                    }
                });
            }
            list.push(stmt);
        }
    }
}

/// The buffers that the body reads and that are large enough to come from main memory as it runs.
fn streams(program: &Program, scope: &Scope, body: &[Stmt], points: f64) -> BTreeSet<BufferId> {
    let buffers = accesses(program, body).into_iter().filter_map(|access| Some(access.element?.buffer));
    buffers.filter(|buffer| scope.guess(&program[*buffer].len) * 4.0 >= points).collect()
}
