//! The iterations of a panel that have a near position. Each block runs all the steps in shared memory, on the near
//! positions and on a run of far ones. So the blocks repeat the *corner*, where all positions are near, and never meet.

use super::Panel;
use super::bulk::Record;
use super::positions::Place;
use crate::analysis::{Dependences, Effects, Memory, Uses, accesses};
use crate::edit::{edit_elements, instance, rewrite, walk_mut};
use crate::ir::{Axis, BinaryOp, Buffer, BufferId, Element, Expr, Function, Map, Origin, Program, Side, Stmt, Var};
use crate::passes::forward_values;
use crate::schedule::guarded;
use crate::tile::{Tile, block_size, fill, on_blocks, sweep};
use std::collections::BTreeMap;

/// Threads in a block for steps over one axis and over two. The first are mostly for loading the tiles.
const THREADS: [i64; 2] = [256, 768];
/// It makes every subnormal number a normal one.
const SCALE: i64 = 1 << 54;

/// The code before the bulk, and that after it. `None` if the tiles do not fit a block.
pub fn border(
    program: &mut Program,
    panel: &Panel<'_>,
    history: &[Record],
    strict_fp: bool,
    origin: &Origin,
) -> Option<(Vec<Stmt>, Vec<Stmt>)> {
    let far = if panel.positions.depth == 1 { 0 } else { panel.width / 2 };
    let blocks = (far > 0).then(|| {
        Axis::upto(program.add_index("block"), panel.far_before(&panel.all.end).ceil_div(far).at_least(1).simplified())
    });
    let locals = [panel.most_steps, panel.width + far, panel.width + far]
        .map(|len| Axis::upto(program.add_index("offset"), len));
    let block = blocks.as_ref().map_or(0.into(), |blocks| blocks.var.into());
    let mut border = Border { program, panel, far, block, locals, strict_fp, arrays: BTreeMap::new(), inputs: vec![] };
    panel.step.written.iter().for_each(|array| border.add_array(*array));
    let mut step = vec![];
    for (at, stage) in panel.step.stages.iter().enumerate() {
        step.extend(border.records(history.iter().filter(|record| record.stage == at)));
        step.extend(border.stage(stage));
    }
    let mut step = with_fewer_barriers(border.program, step);
    // A sum starts from zero, which each step would wait to add.
    rewrite(&mut step, &mut |part| match part {
        Expr::Binary(BinaryOp::Add, zero, term) if zero.is_number(0) && !strict_fp => *part = (**term).clone(),
        _ => {}
    });
    let (declarations, stores, corner) = border.stores(origin);

    let Border { arrays, inputs, .. } = border;
    let tiles = || arrays.values().chain(&inputs);
    program.machine.has_room_for(tiles().map(|tile| tile.bytes(program)).sum()).then_some(())?;
    let loaded = arrays.iter().filter(|(array, _)| !panel.step.locals.contains(array)).map(|(_, tile)| tile);
    let threads = block_size(program, THREADS[panel.positions.depth - 1].min(panel.width.pow(2)));
    let loads = fill(program, &panel.scope, threads, loaded.chain(&inputs));
    let body = [loads, vec![sweep(program, &panel.steps, panel.most_steps, step, origin)], stores].concat();
    let kernel = on_blocks(blocks.into_iter().collect(), threads, tiles(), body, origin);
    Some(([declarations, instance(program, &[kernel], [])].concat(), corner))
}

/// Each thread of a map along one axis works out for itself the scalars that come before it, unless the map changes what
/// they are made of. Its first thread stores them.
fn with_fewer_barriers(program: &mut Program, step: Vec<Stmt>) -> Vec<Stmt> {
    let open = |stmt| match stmt {
        Stmt::Map(map) if map.axes.is_empty() => map.body,
        _ => vec![stmt],
    };
    let mut step: Vec<_> = step.into_iter().flat_map(open).collect();
    forward_values(program, &mut step);
    let [scalars @ .., Stmt::Map(map)] = &step[..] else { return step };
    let is_simple = |stmt: &Stmt| matches!(stmt, Stmt::Assign(..) | Stmt::Update(_));
    let ([axis], true) = (&map.axes[..], scalars.iter().all(is_simple)) else { return step };
    let (values, stores): (Vec<_>, Vec<_>) = scalars
        .iter()
        .cloned()
        .partition(|stmt| Effects::of_one(program, stmt).writes.iter().all(|memory| matches!(memory, Memory::Var(_))));
    let (stored, is_first) = (Effects::of(program, &stores), Expr::from(axis.var).equals(axis.start.clone()));
    let is_assigned_once = |var: &Memory| Uses::of(program, &values).counts(*var).1 == 1;
    let others = Effects::of(program, &[&values[..], &map.body].concat());
    // The stores go last, where no load has to wait for them.
    let can_wait = stored.writes.iter().all(|memory| !others.touches(*memory))
        && stored.reads.intersection(&others.writes).all(is_assigned_once);
    let body = [values.clone(), map.body.clone(), vec![Stmt::when(is_first, stores)]].concat();
    let meet = Dependences::of(program, &map.axes, &body).carried(&[axis.var], true).next().is_some();
    if meet || !can_wait { step } else { vec![Stmt::Map(map.with(map.axes.clone(), body))] }
}

/// A power of two and the rest of the divisor's inverse. Both are in range even where the inverse itself is not, and a
/// dividend times the first lies between itself and the quotient.
fn inverse_in_factors(divisor: &Expr) -> Option<[Expr; 2]> {
    let ty = divisor.ty().scalar().filter(|ty| ty.is_float() && ty.bytes() >= 4)?;
    let (one, large) = (Expr::number(1, ty), Expr::number(SCALE, ty));
    let (small, size) = (one.clone() / large.clone(), Expr::Call(Function::Abs, vec![divisor.clone()]));
    let unless_tiny = Expr::select(large.clone().less(size.clone()), small.clone(), one.clone());
    let scale = Expr::select(size.less(small), large, unless_tiny);
    Some([scale.clone(), one / (divisor.clone() * scale)])
}

struct Border<'a> {
    program: &'a mut Program,
    panel: &'a Panel<'a>,
    /// How many far positions a block has. In its tiles they come after the near ones.
    far: i64,
    block: Expr,
    /// Over the steps of the panel, and twice over the positions of a block.
    locals: [Axis; 3],
    strict_fp: bool,
    arrays: BTreeMap<BufferId, Tile>,
    /// Values that no step changes.
    inputs: Vec<Tile>,
}

impl Border<'_> {
    fn far_number(&self, local: Var) -> Expr {
        (self.block.clone() * self.far + local - self.panel.width).simplified()
    }

    fn is_near(&self, local: &Axis) -> Expr {
        let only_near = local.end.is_number(self.panel.width);
        if only_near { Expr::bool(true) } else { Expr::from(local.var).less(self.panel.width) }
    }

    fn position(&self, local: &Axis) -> Expr {
        let far = self.panel.far_position(self.far_number(local.var));
        Expr::select(self.is_near(local), self.panel.near.clone() + local.var, far).simplified()
    }

    fn add_array(&mut self, array: BufferId) {
        let (panel, program) = (self.panel, &*self.program);
        let elements = panel
            .step
            .stages
            .iter()
            .flat_map(|stage| accesses(program, &stage.body))
            .filter_map(|access| access.element);
        let uses: Vec<_> = elements
            .filter(|element| element.buffer == array)
            .filter_map(|element| panel.positions.places(element))
            .collect();
        let axis = |dimension: usize| {
            let has_far = uses.iter().any(|places| matches!(places[dimension], Place::Axis(_)));
            Axis::upto(self.program.add_index("offset"), panel.width + if has_far { self.far } else { 0 })
        };
        let axes: Vec<_> = (0..uses.first().map_or(0, Vec::len)).map(axis).collect();
        let home = panel.positions.element(array, axes.iter().map(|axis| self.position(axis)));
        let name = self.program[array].name.clone();
        self.arrays.insert(array, Tile::new(self.program, name, axes, 1, Expr::Load(home)));
    }

    /// Where a written array's element is in its tile, given the local variable for each axis.
    fn in_tile(&self, element: &Element, local: &impl Fn(Var) -> Var) -> Option<Element> {
        let offset = |place| match place {
            Place::Pivot(lead) => Expr::from(self.panel.steps.var) + lead - self.panel.near.clone(),
            Place::Axis(var) => local(var).into(),
        };
        Some(self.arrays.get(&element.buffer)?.at(self.panel.positions.places(element)?.into_iter().map(offset)))
    }

    fn stage(&mut self, stage: &Map) -> Vec<Stmt> {
        let locals = self.locals[1..=stage.axes.len()].to_vec();
        let local =
            |var| stage.axes.iter().zip(&locals).find(|(axis, _)| axis.var == var).map_or(var, |(_, local)| local.var);
        let mut body = stage.body.clone();
        walk_mut(&mut body, &mut |stmt| stmt.exprs_mut().into_iter().for_each(|expr| self.take_inputs(stage, expr)));
        edit_elements(&mut body, &mut |element| *element = self.in_tile(element, &local).unwrap_or(element.clone()));
        let runs = stage.axes.iter().map(|axis| axis.holds(axis.var)).fold(Expr::bool(true), Expr::and);
        let positions = stage.axes.iter().zip(&locals).map(|(axis, local)| Stmt::set(axis.var, self.position(local)));
        let body = positions.chain(guarded(runs, body)).collect();
        instance(self.program, &[Stmt::Map(stage.with(locals, body))], [])
    }

    /// Each step waits for the one before it, so it should neither read main memory nor divide.
    fn take_inputs(&mut self, stage: &Map, expr: &mut Expr) {
        let is_input = |expr: &Expr| matches!(expr, Expr::Load(at) if !self.panel.step.written.contains(&at.buffer));
        match expr {
            Expr::Binary(BinaryOp::Div, dividend, divisor)
                if !self.strict_fp
                    && is_input(divisor)
                    && let Some(factors) = inverse_in_factors(divisor)
                    && let [Some(scale), Some(inverse)] = factors.map(|factor| self.input(stage, factor)) =>
            {
                self.take_inputs(stage, dividend);
                *expr = (**dividend).clone() * scale * inverse;
            }
            _ if is_input(expr) => *expr = self.input(stage, expr.clone()).unwrap_or(expr.clone()),
            _ => expr.children_mut().into_iter().for_each(|child| self.take_inputs(stage, child)),
        }
    }

    /// The value, from a tile over the axes and the steps that it depends on.
    fn input(&mut self, stage: &Map, mut value: Expr) -> Option<Expr> {
        let steps = &self.panel.steps;
        let of_axes = stage
            .axes
            .iter()
            .zip(&self.locals[1..])
            .map(|(axis, local)| (axis.var, local, self.position(local), local.var.into()));
        let of_step =
            (steps.var, &self.locals[0], steps.start.clone() + self.locals[0].var, self.panel.step_in_panel());
        let used: Vec<_> = of_axes.chain([of_step]).filter(|(var, ..)| value.uses(*var)).collect();
        (1..=2).contains(&used.len()).then_some(())?;
        value.substitute(&|var| used.iter().find(|(own, ..)| *own == var).map(|(_, _, position, _)| position.clone()));
        let (axes, indices): (Vec<_>, Vec<_>) =
            used.into_iter().map(|(_, local, _, index)| (local.clone(), index)).unzip();
        let at = self.inputs.iter().position(|tile| tile.value == value).unwrap_or_else(|| {
            self.inputs.push(Tile::new(self.program, "input".into(), axes, 1, value));
            self.inputs.len() - 1
        });
        Some(Expr::Load(self.inputs[at].at(indices)))
    }

    fn records<'r>(&mut self, history: impl Iterator<Item = &'r Record>) -> Vec<Stmt> {
        let local = Axis { start: self.panel.width.into(), ..self.locals[1].clone() };
        let (mut scalars, mut lines) = (vec![], vec![]);
        for Record { element, buffer, .. } in history {
            let is_scalar = self.panel.positions.axes(element).is_empty();
            let indices =
                [self.panel.step_in_panel()].into_iter().chain((!is_scalar).then(|| self.far_number(local.var)));
            let to = Element { buffer: *buffer, indices: indices.collect() };
            let store = self.in_tile(element, &|_| local.var).map(|from| Stmt::store(to, Expr::Load(from)));
            if is_scalar { scalars.extend(store) } else { lines.extend(store) }
        }
        let exists = self.far_number(local.var).less(self.panel.far_before(&self.panel.all.end));
        let lines = (!lines.is_empty())
            .then(|| Stmt::Map(Map::new(vec![local], guarded(exists, lines), Side::Device, Origin::default())));
        [guarded(self.block.clone().equals(0), scalars), instance(self.program, lines.as_slice(), [])].concat()
    }

    /// Declarations for the host, the block's last statements, and work for after the bulk. Where there are several blocks,
    /// some may still have to load the corner, so it waits in a temporary.
    fn stores(&mut self, origin: &Origin) -> (Vec<Stmt>, Vec<Stmt>, Vec<Stmt>) {
        let (mut declarations, mut stores, mut saves, mut corner) = (vec![], vec![], vec![], vec![]);
        for (array, tile) in self.arrays.iter().filter(|(array, _)| !self.panel.step.locals.contains(array)) {
            if self.far == 0 {
                stores.extend(tile.store(self.program, Expr::bool(true), Expr::Load(tile.own())));
                continue;
            }
            let far_axes = tile.axes.iter().map(|axis| Expr::select(self.is_near(axis), 0.into(), 1.into()));
            let is_border = far_axes.fold(Expr::index(0), |sum, one| sum + one).equals(1);
            stores.extend(tile.store(self.program, is_border, Expr::Load(tile.own())));

            let axes: Vec<_> = tile.axes.iter().map(|axis| Axis::upto(axis.var, self.panel.width)).collect();
            let home = self.panel.positions.element(*array, axes.iter().map(|axis| self.position(axis)));
            let layout = Buffer::temporary("corner", axes.iter().map(Axis::extent).collect(), Side::Device);
            let saved = Tile { buffer: self.program.add_buffer(array.ty, layout), axes, value: Expr::Load(home) };
            declarations.push(Stmt::Declare(saved.buffer));
            saves.extend(saved.each(self.program, vec![Stmt::store(saved.own(), Expr::Load(tile.own()))]));
            corner.extend(saved.store(self.program, Expr::bool(true), Expr::Load(saved.own())));
        }
        stores.extend(guarded(self.block.clone().equals(0), saves));
        let corner = (!corner.is_empty())
            .then(|| on_blocks(vec![], block_size(self.program, self.panel.width.pow(2)), [], corner, origin));
        (declarations, stores, corner.into_iter().collect())
    }
}
