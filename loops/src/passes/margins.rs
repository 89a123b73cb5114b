//! Reduces along the rows and down the columns of a matrix in one pass, with few atomic updates for either.
//!
//! ```text
//! map i, j                              map chunk of rows, tile of columns
//!     atomic rows[i] += A[i, j]             map j: sums[j] = 0
//!     atomic columns[j] += A[i, j]  =>      for i
//!                                               map j: part += A[i, j]; sums[j] += A[i, j]
//!                                               atomic rows[i] += part
//!                                           map j: atomic columns[j] += sums[j]
//! ```
//!
//! Needs the axes ordered by stride.

use crate::Pass;
use crate::analysis::has_map;
use crate::edit::{Site, each_list, instance, reduced_vars, walk_mut};
use crate::ir::{Axis, Buffer, Element, Expr, For, Map, Program, Side, Stmt, Target};
use crate::reduction::{Accumulated, accumulate, accumulated};
use crate::schedule::split;
use std::slice::from_ref;

/// Of the sums of a tile's columns. Eight blocks with that much shared memory fit on a multiprocessor.
const TILE_BYTES: i64 = 16 << 10;
/// Rows in a chunk: with fewer, the updates of its columns would be a large part of its work.
const FEWEST_ROWS: f64 = 32.0;
/// For each multiprocessor. Further rows make the chunks longer.
const ENOUGH_BLOCKS: f64 = 32.0;

pub const PASS: Pass = Pass { name: "margins", run: |program, _| reduce_both_ways(program) };

fn reduce_both_ways(program: &mut Program) {
    each_list(program, &mut |program, site, list| {
        for stmt in list.iter_mut().filter(|_| !site.in_map) {
            if let Stmt::Map(map) = stmt
                && let Some(tiled) = in_tiles(program, site, map)
            {
                *map = tiled;
            }
        }
    });
}

fn in_tiles(program: &mut Program, site: &Site, map: &Map) -> Option<Map> {
    let [outer @ .., row, column] = map.axes.as_slice() else { return None };
    let is_plain = map.side == Side::Device && map.block_size.is_none() && !has_map(&map.body);
    (is_plain && reduced_vars(&map.body).is_empty() && !row.extent().has_load() && !column.extent().has_load())
        .then_some(())?;
    let results_along = |axis: &Axis| {
        let mut results = accumulated(program, &map.axes, &map.body, &[outer, from_ref(axis)].concat());
        results.retain(|result| result.element.indices.iter().any(|index| index.uses(axis.var)));
        (!results.is_empty()).then_some(results)
    };
    let (of_rows, of_columns) = (results_along(row)?, results_along(column)?);

    let width = TILE_BYTES / of_columns.iter().map(|result| result.element.buffer.ty.bytes() as i64).sum::<i64>();
    let width = column.extent().as_int().unwrap_or(width).clamp(1, width.max(1));
    let tiles = split(program, column, width);
    let strips = site.scope.count(outer) * site.scope.trips(&tiles.tiles);
    let height = (site.scope.trips(row) * strips / program.machine.times(ENOUGH_BLOCKS)).max(FEWEST_ROWS);
    let chunks = split(program, row, height as i64);

    let (mut declarations, mut clear, mut body, mut flush) = (vec![], vec![], map.body.clone(), vec![]);
    for Accumulated { element, reduction, is_conditional } in of_columns {
        let (name, ty) = (format!("{}_sums", program[element.buffer].name), element.buffer.ty.scalar()?);
        let buffer = program.add_buffer(ty, Buffer::temporary(name, vec![width.into()], Side::Device));
        let sum = Element { buffer, indices: vec![(Expr::from(column.var) - tiles.first.clone()).simplified()] };
        let (result, identity) = (Target::Element(element), Expr::identity(reduction, ty));
        walk_mut(&mut body, &mut |stmt| match stmt {
            Stmt::Update(update) if update.to == result => {
                (update.to, update.atomic) = (Target::Element(sum.clone()), false)
            }
            _ => {}
        });
        declarations.push(Stmt::Declare(buffer));
        clear.push(Stmt::store(sum.clone(), identity.clone()));
        let add = vec![Stmt::update(result, reduction, Expr::Load(sum.clone()), true)];
        // An element that no iteration updates may not exist.
        flush.extend(if is_conditional { vec![Stmt::If(Expr::Load(sum).equals(identity), vec![], add)] } else { add });
    }
    let [clear, body, flush] = [clear, body, flush]
        .map(|body| instance(program, &[Stmt::Map(map.with(vec![tiles.points()], body))], []).remove(0));
    let rows = For::new(chunks.points(), accumulate(program, body, of_rows), map.origin.clone());
    let axes = [outer, &[chunks.tiles, tiles.tiles]].concat();
    Some(map.with(axes, [declarations, vec![clear, Stmt::For(rows), flush]].concat()))
}
