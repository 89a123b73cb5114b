//! Work shaped like a matrix product, whatever its operations: distances between pairs, shortest paths, a product with
//! something fused in. A block takes a square of the results, and each thread a *patch* of that, in registers.
//!
//! ```text
//! map i, j                                 for chunk of k
//!     for k: s = f(s, A[i, k], B[k, j])  =>    the block copies its rows of A and columns of B to shared memory
//!     C[i, j] = g(s)                           for k in chunk: s00 = f(s00, a0, b0);  s01 = f(s01, a0, b1);  ...
//! ```
//!
//! Needs one loop, with nothing stored before its end. Each result takes its terms in the order written.

use super::reuse::uses_any;
use crate::builder::{Builder, Draft};
use crate::plan::Choice;
use offlow_loops::Team;
use offlow_loops::analysis::{Effects, Memory, Scope, accesses, axes_by_stride, is_straight, size};
use offlow_loops::edit::{edit_elements, instance, numbered, reduced_vars};
use offlow_loops::ir::{Axis, Barrier, Builtin, Element, Expr, For, Map, Side, Stmt};
use offlow_loops::schedule::{guarded, split};
use offlow_loops::tile::{Tile, fill};
use std::collections::BTreeSet;
use std::slice::from_ref;

/// Along each side of a block.
const THREADS: i64 = 16;
/// Of the operands of one chunk together.
const MOST_BYTES: i64 = 34 << 10;
/// Of a patch's code.
const MOST_SIZE: usize = 900;
/// A shorter loop gains less than the barriers cost.
const FEWEST_TRIPS: f64 = 8.0;

pub struct Product {
    map: Map,
    /// Positions among the map's axes. Neighbouring columns are neighbours in memory.
    sides: [usize; 2],
    /// The position of the loop in the body.
    at: usize,
    /// The elements that it reads along the rows, and along the columns.
    operands: [Vec<Element>; 2],
    patch: i64,
}

impl Builder<'_> {
    pub fn as_product(&self, scope: &Scope, map: &Map) -> Option<Product> {
        let (program, forced) = (&*self.program, self.settings.strategy.patch);
        (map.axes.len() >= 2 && map.block_size.is_none() && forced != Some(0)).then_some(())?;
        let at = map.body.iter().position(|stmt| !is_straight(stmt))?;
        let (Stmt::For(For { body: inner, .. }) | Stmt::Map(Map { body: inner, .. })) = &map.body[at] else {
            return None;
        };
        let [depth] = map.body[at].axes() else { return None };
        let mut effects = Effects::of(program, &map.body);
        let is_affine = |index: &Expr| {
            let mut rest = index.clone();
            rest.substitute(&|var| (var == depth.var).then(|| 0.into()));
            !index.has_load() && effects.keeps(program, &rest)
        };
        let head = accesses(program, &map.body[..=at]);
        let only_reads = head.iter().filter(|access| access.is_addressed()).all(|access| {
            !access.writes() && access.element.is_some_and(|element| element.indices.iter().all(is_affine))
        });
        effects.writes.extend(map.axes.iter().map(|axis| Memory::Var(axis.var)));
        let is_fixed = |bound: &Expr| effects.is_steady(program, bound);
        let is_plain = inner.iter().chain(&map.body[at + 1..]).all(is_straight) && reduced_vars(&map.body).is_empty();
        (only_reads && is_plain && is_fixed(&depth.start) && is_fixed(&depth.end)).then_some(())?;

        let streamed = accesses(program, inner).into_iter().filter_map(|access| access.element);
        let streamed: BTreeSet<_> = streamed.filter(|element| uses_any(element, |var| var == depth.var)).collect();
        let penalties = axes_by_stride(program, scope, &map.axes, &map.body[at + 1..]);
        let mut order: Vec<_> = (0..map.axes.len()).rev().collect();
        order.sort_by(|a, b| penalties[*a].total_cmp(&penalties[*b]));
        let is_long = |axis: &usize| forced.is_some() || scope.trips(&map.axes[*axis]) >= (2 * THREADS) as f64;
        order.retain(is_long);
        let (sides, operands) = order.iter().skip(1).find_map(|row| {
            let sides = [*row, order[0]];
            let operands = sides.map(|side| {
                streamed
                    .iter()
                    .copied()
                    .filter(|element| uses_any(element, |var| var == map.axes[side].var))
                    .cloned()
                    .collect::<Vec<_>>()
            });
            let are_apart = operands[0].iter().all(|element| !operands[1].contains(element));
            (are_apart && operands.iter().all(|side| !side.is_empty())).then_some((sides, operands))
        })?;
        let is_tiled =
            |element: &Element| element.buffer.ty.scalar().is_some() && program[element.buffer].side == Side::Device;
        let fills_card = |patch: &i64| {
            scope.count(&map.axes) >= program.machine.times((THREADS * patch).pow(2) as f64) * (*patch - 1) as f64 / 2.0
        };
        let pays = |patch: &i64| {
            fills_card(patch)
                && size(&map.body) * patch.pow(2) as usize <= MOST_SIZE
                && scope.trips(depth) >= FEWEST_TRIPS
        };
        let patch = forced.map(i64::from).or_else(|| [4, 2].into_iter().find(pays))?;
        let product = Product { map: map.clone(), sides, at, operands, patch };
        (product.operands.iter().flatten().all(is_tiled) && product.chunk() >= FEWEST_TRIPS as i64).then_some(product)
    }

    pub fn in_patches(mut self, scope: &Scope, product: Product) -> Draft {
        let Product { map, sides, at, operands, patch } = &product;
        self.draft.plan.block = [(THREADS * THREADS) as u32, 1, 1];
        self.note(Choice::Patches(*patch));
        self.draft.is_bound_by_indices = true;
        let depth = map.body[*at].axes()[0].clone();
        let (chunks, mut blocks) = (split(self.program, &depth, product.chunk()), map.axes.clone());
        let squares = sides.map(|side| split(self.program, &map.axes[side], THREADS * patch));
        sides.iter().zip(&squares).for_each(|(side, squares)| blocks[*side] = squares.tiles.clone());
        let (count, mut code) = numbered(&blocks, &Builtin::Block.into());

        // The loop reads its operands at these offsets in the square.
        let offsets = sides.map(|_| self.program.add_index("offset"));
        let (mut body, mut tiles) = (map.body.clone(), vec![]);
        // A thread's columns are a row of threads apart. If they are narrow, a tile has them side by side, for one load.
        let are_narrow = operands[1].iter().all(|element| element.buffer.ty.bytes() <= 4);
        let point = |side: usize, offset: Expr| match side {
            1 if are_narrow => offset.clone() / *patch + offset % *patch * THREADS,
            _ => offset,
        };
        for (side, element) in (0..2).flat_map(|side| operands[side].iter().map(move |element| (side, element))) {
            let axes = [product.chunk(), THREADS * patch].map(|len| Axis::upto(self.program.add_index("offset"), len));
            let along = squares[side].first.clone() + point(side, axes[1].var.into());
            let points = [(depth.var, chunks.first.clone() + axes[0].var), (map.axes[sides[side]].var, along)];
            let mut value = Expr::Load(element.clone());
            value.substitute(&|var| points.iter().find(|(own, _)| *own == var).map(|(_, point)| point.clone()));
            let penalties = axes_by_stride(self.program, scope, &axes, &[Stmt::when(value.clone(), vec![])]);
            let name = self.program[element.buffer].name.clone();
            let tile = Tile::new(self.program, name, axes.into(), i64::from(penalties[0] < penalties[1]), value);
            let home = tile.at([Expr::from(depth.var) - chunks.first.clone(), offsets[side].into()]);
            edit_elements(&mut body[*at..=*at], &mut |other| {
                if other == element {
                    *other = home.clone();
                }
            });
            tiles.push(tile);
        }
        let inner = std::mem::take(body[*at].bodies_mut()[0]);
        let tail = body.split_off(at + 1);
        body.pop();

        let (thread, mut parts) = (Expr::from(Builtin::Thread), [vec![], vec![], vec![]]);
        for (row, column) in (0..*patch).flat_map(|row| (0..*patch).map(move |column| (row, column))) {
            let lane = thread.clone() % THREADS;
            let own = [thread.clone() / THREADS * *patch + row, lane.clone() + column * THREADS];
            let in_tile = [own[0].clone(), if are_narrow { lane * *patch + column } else { own[1].clone() }];
            let (mut values, mut exists) = (vec![], Expr::bool(true));
            for side in 0..2 {
                let (axis, point) = (&map.axes[sides[side]], squares[side].first.clone() + own[side].clone());
                exists = exists.and(squares[side].holds(point.clone()));
                // A point beyond the edge repeats the last one, and stores nothing.
                let point = if squares[side].is_ragged() { point.at_most(axis.end.clone() - 1) } else { point };
                values.extend([(axis.var, point), (offsets[side], in_tile[side].clone())]);
            }
            let mut copy = instance(self.program, &[&body[..], &inner, &tail].concat(), values);
            let (own_tail, own_inner) = (copy.split_off(at + inner.len()), copy.split_off(*at));
            for (part, own) in parts.iter_mut().zip([copy, own_inner, guarded(exists, own_tail)]) {
                part.extend(own);
            }
        }
        let [head, inner, tail] = parts;
        let declarations = tiles.iter().map(|tile| Stmt::Declare(tile.buffer));
        let loads = declarations.chain(fill(self.program, scope, THREADS * THREADS, &tiles)).collect();
        let mut chunk = self.team_code(Team::Block, &scope.about(&blocks).about(from_ref(&chunks.tiles)), loads);
        chunk.push(Stmt::For(For { unroll: Some(4), ..For::new(chunks.points(), inner, map.origin.clone()) }));
        chunk.push(Stmt::Barrier(Barrier::Block));
        code.extend(
            [head, vec![Stmt::For(For { unroll: Some(1), ..For::new(chunks.tiles, chunk, map.origin.clone()) })], tail]
                .concat(),
        );
        self.finish(code, count)
    }
}

impl Product {
    /// Trips of the loop whose operands are copied at once.
    fn chunk(&self) -> i64 {
        let bytes: usize = self.operands.iter().flatten().map(|element| element.buffer.ty.bytes()).sum();
        let most = MOST_BYTES / (bytes as i64 * (THREADS * self.patch + 1));
        crate::choose::power_of_two(most as f64, 1, 32).into()
    }
}
