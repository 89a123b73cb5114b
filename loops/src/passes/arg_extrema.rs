//! Finds where a maximum or a minimum is, as `argmax` does, without a lock for each element.
//!
//! ```text
//! map i: best = better(best, (x[i], i))    =>    map lane: found[lane] = the best of its own points
//!                                                best = better(best, the first of the best in found)
//! ```
//!
//! Needs tidy code, and must come after recomputation. Each lane keeps its best pair, and the pairs are then compared.
//! Of equal values, the one with the least index wins.

use crate::analysis::{Footprint, Memory, has_map};
use crate::edit::{Site, each_list, nest_of_loops, numbered, reduced_vars};
use crate::ir::{
    Axis, BinaryOp, Buffer, Combine, Composite, Element, Expr, Map, Operand, Program, Reduction, Side, Stmt, Target,
    Update, Var,
};
use crate::{Context, Pass, Rewrite};
use offlow_core::Scalar;

/// Threads that fill the card.
const THREADS: f64 = 131_072.0;
const WARP: f64 = 32.0;

pub const PASS: Pass = Pass { name: "find-extrema", run: find_extrema_in_lanes };

fn find_extrema_in_lanes(program: &mut Program, context: &mut Context) {
    each_list(program, &mut |program, site, list| {
        for stmt in list {
            if let Stmt::Map(map) = stmt
                && let Some(search) = Search::of(program, map)
            {
                context.remark(&map.origin, Rewrite::Search);
                let lanes = context.strategy.chunks.map_or_else(|| search.lanes(site, map), i64::from);
                search.rewrite(program, map, lanes);
            }
        }
    });
}

/// How a combiner picks one of two pairs.
#[derive(Clone, Copy)]
struct Choice {
    extremum: Reduction,
    /// Holds of the old value and a better one.
    is_beaten: BinaryOp,
    /// Which of the two fields is the value. The other is its index.
    value_at: usize,
    types: [Scalar; 2],
}

impl Choice {
    fn of(combine: &Combine) -> Option<Self> {
        let Combine::Custom(result) = combine else { return None };
        let Expr::Composite(Composite::Construct, _, fields) = &**result else { return None };
        let value_at =
            fields.iter().position(|field| matches!(field, Expr::Binary(..))).filter(|_| fields.len() == 2)?;
        let (Expr::Binary(op, kept, offered), Expr::Select(test, taken, left)) =
            (&fields[value_at], &fields[1 - value_at])
        else {
            return None;
        };
        let (extremum, is_beaten) = match op {
            BinaryOp::Max => (Reduction::Max, BinaryOp::Lt),
            BinaryOp::Min => (Reduction::Min, BinaryOp::Gt),
            _ => return None,
        };
        let is_one_field = |of_old: &Expr, of_new: &Expr| match (of_old, of_new) {
            (Expr::Composite(a @ Composite::Field(_), _, of_old), Expr::Composite(b, _, of_new)) => {
                a == b
                    && matches!(
                        (&of_old[0], &of_new[0]),
                        (Expr::Operand(Operand::Old, _), Expr::Operand(Operand::New, _))
                    )
            }
            _ => false,
        };
        let types = [kept.ty().scalar()?, left.ty().scalar()?];
        let is_choice = is_one_field(kept, offered)
            && is_one_field(left, taken)
            && **test == Expr::binary(is_beaten, (**kept).clone(), (**offered).clone());
        (is_choice && types[1].is_integer()).then_some(Self { extremum, is_beaten, value_at, types })
    }
}

/// A map that offers a pair to one element from every point of some of its axes.
struct Search {
    /// Of the update, in the map's body.
    position: usize,
    choice: Choice,
    kept: Vec<Axis>,
    reduced: Vec<Axis>,
}

impl Search {
    fn of(program: &Program, map: &Map) -> Option<Self> {
        let (position, choice, to) = map.body.iter().enumerate().find_map(|(position, stmt)| match stmt {
            Stmt::Update(Update {
                to: Target::Element(to),
                combine,
                value: Expr::Composite(Composite::Construct, ..),
                ..
            }) => Some((position, Choice::of(combine)?, to)),
            _ => None,
        })?;
        let footprint = Footprint::of(program, map);
        let (kept, reduced): (Vec<_>, Vec<_>) =
            map.axes.iter().cloned().partition(|axis| to.indices.iter().any(|index| index.uses(axis.var)));
        let is_possible = footprint.accesses.get(&Memory::Buffer(to.buffer)).is_some_and(|all| all.len() == 1)
            && footprint.is_fixed_by(&to.indices, &kept)
            && reduced.iter().all(|axis| footprint.is_fixed_by(&[axis.start.clone(), axis.end.clone()], &[]))
            && !has_map(&map.body)
            && reduced_vars(&map.body).is_empty();
        (is_possible && !reduced.is_empty()).then_some(Self { position, choice, kept, reduced })
    }

    fn lanes(&self, site: &Site, map: &Map) -> i64 {
        let (results, length) = (site.iterations() * site.scope.count(&self.kept), site.scope.count(&self.reduced));
        let neighbours_differ_in_result = map.axes.last() == self.kept.last() && results >= THREADS / 8.0;
        if map.side == Side::Host || length < 2.0 * WARP || neighbours_differ_in_result {
            return 1;
        }
        let is_known = self.reduced.iter().all(|axis| site.scope.typical(&axis.extent()).is_some());
        let most = if is_known { length / 4.0 } else { THREADS };
        1 << ((THREADS / results).min(most).max(WARP) as u32).ilog2()
    }

    fn rewrite(self, program: &mut Program, map: &mut Map, lanes: i64) {
        let Self { position, choice, kept, reduced } = self;
        let mut body = std::mem::take(&mut map.body);
        map.axes = kept;
        if lanes == 1 {
            map.body = nest_of_loops(reduced, body, &map.origin);
            return;
        }
        let Stmt::Update(mut update) = body.remove(position) else { return };
        let Expr::Composite(Composite::Construct, _, fields) = &mut update.value else { return };
        let order = [choice.value_at, 1 - choice.value_at];
        let [own, offered, best] = ["own", "offered", "best"].map(|name| choice.variables(program, name));
        let is_better = Expr::binary(choice.is_beaten, own[0].into(), offered[0].into());
        let take = [0, 1].map(|part| Stmt::set(own[part], offered[part])).into();
        let offer =
            [0, 1].map(|part| Stmt::set(offered[part], std::mem::replace(&mut fields[order[part]], best[part].into())));
        body.splice(position..position, offer.into_iter().chain([Stmt::when(is_better, take)]));

        let stored =
            choice.types.map(|ty| program.add_buffer(ty, Buffer::temporary("found", vec![lanes.into()], map.side)));
        let at = |part: usize, lane: Var| Element { buffer: stored[part], indices: vec![lane.into()] };
        let [lane, round, second, third] = ["lane", "round", "lane", "lane"].map(|name| program.add_index(name));
        let (count, coordinates) = numbered(&reduced, &(Expr::from(round) * lanes + lane));
        let rounds = Axis::upto(round, (count.clone() - lane + (lanes - 1)) / lanes);
        let mut scan = choice.start(own);
        scan.extend(nest_of_loops(vec![rounds], [coordinates, body].concat(), &map.origin));
        scan.extend([0, 1].map(|part| Stmt::store(at(part, lane), own[part])));

        let over_lanes = |lane: Var, body| Stmt::Map(map.with(vec![Axis::upto(lane, lanes)], body));
        let fold = |part: usize, reduction, lane| {
            Stmt::update(Target::Var(best[part]), reduction, Expr::Load(at(part, lane)), false)
        };
        let holds_best = Expr::Load(at(0, third)).equals(best[0]);
        let compare = vec![
            over_lanes(lane, scan),
            over_lanes(second, vec![fold(0, choice.extremum, second)]),
            over_lanes(third, vec![Stmt::when(holds_best, vec![fold(1, Reduction::Min, third)])]),
            Stmt::when(Expr::index(0).less(count), vec![Stmt::Update(update)]),
        ];
        map.body = [stored.map(Stmt::Declare).into(), choice.start(best), compare].concat();
    }
}

impl Choice {
    fn variables(self, program: &mut Program, name: &str) -> [Var; 2] {
        [program.add_var(name, self.types[0]), program.add_var(format!("{name}_at"), self.types[1])]
    }

    /// Sets a pair to one that beats no other.
    fn start(self, pair: [Var; 2]) -> Vec<Stmt> {
        let set = |part: usize, reduction| Stmt::set(pair[part], Expr::identity(reduction, self.types[part]));
        vec![set(0, self.extremum), set(1, Reduction::Min)]
    }
}
