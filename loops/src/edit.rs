//! Edits that passes and back ends share: renaming, copying and visiting lists of statements.

use crate::analysis::{Scope, walk};
use crate::ir::{
    Axis, Binding, BufferId, BufferKind, Collective, Element, Expr, For, Map, Origin, Program, Side, Stmt, Target,
    Update, Var, Wide,
};
use offlow_core::Scalar;
use std::collections::HashMap;

pub fn walk_mut(body: &mut [Stmt], edit: &mut impl FnMut(&mut Stmt)) {
    body.iter_mut().for_each(|stmt| stmt.walk_mut(edit));
}

/// Edits every expression, innermost first.
pub fn rewrite(body: &mut [Stmt], edit: &mut impl FnMut(&mut Expr)) {
    walk_mut(body, &mut |stmt| stmt.exprs_mut().into_iter().for_each(|expr| expr.rewrite(edit)));
}

/// Edits every element that is read, written or pointed at.
pub fn edit_elements(body: &mut [Stmt], edit: &mut impl FnMut(&mut Element)) {
    rewrite(body, &mut |expr| {
        if let Expr::Load(element) | Expr::Address(element) = expr {
            edit(element);
        }
    });
    walk_mut(body, &mut |stmt| match stmt {
        Stmt::Assign(Target::Element(element), _)
        | Stmt::Update(Update { to: Target::Element(element), .. })
        | Stmt::Wide(Wide { first: element, .. })
        | Stmt::Prefetch(element)
        | Stmt::Aim(_, element) => edit(element),
        Stmt::Transfer(from, to) => [from, to].into_iter().for_each(|slab| edit(&mut slab.origin)),
        Stmt::Call(call) => call.inputs.iter_mut().chain([&mut call.output]).for_each(|slab| edit(&mut slab.origin)),
        Stmt::Message(message) => message.slabs_mut().for_each(|slab| edit(&mut slab.origin)),
        Stmt::Raw(raw) => raw.bindings.iter_mut().for_each(|(_, binding)| {
            if let Binding::Pointer { at, .. } = binding {
                edit(at);
            }
        }),
        _ => {}
    });
}

/// Where a list of statements stands.
#[derive(Clone, Default)]
pub struct Site {
    pub scope: Scope,
    pub in_map: bool,
    /// Of the maps around it.
    pub map_axes: Vec<Axis>,
    /// Of the innermost of those.
    pub side: Option<Side>,
    /// One of them has a block size, so the graph says what its threads do.
    pub is_laid_out: bool,
}

impl Site {
    /// How many iterations of the maps around it may run at once.
    pub fn iterations(&self) -> f64 {
        self.scope.count(&self.map_axes)
    }
}

/// Edits the program's body, which meanwhile is empty.
pub fn on_body(program: &mut Program, edit: impl FnOnce(&mut Program, &mut Vec<Stmt>)) {
    let mut body = std::mem::take(&mut program.body);
    edit(program, &mut body);
    program.body = body;
}

/// Edits every list of statements in the program, innermost first. Meanwhile the program's body is empty.
pub fn each_list(program: &mut Program, edit: &mut impl FnMut(&mut Program, &Site, &mut Vec<Stmt>)) {
    fn descend(
        program: &mut Program,
        site: &Site,
        list: &mut Vec<Stmt>,
        edit: &mut impl FnMut(&mut Program, &Site, &mut Vec<Stmt>),
    ) {
        for stmt in list.iter_mut().filter(|stmt| !stmt.bodies().is_empty()) {
            let (axes, side) = match &*stmt {
                Stmt::Map(map) => (map.axes.as_slice(), Some(map.side)),
                _ => (&[][..], site.side),
            };
            let in_map = site.in_map || matches!(stmt, Stmt::Map(_));
            let map_axes = [&site.map_axes, axes].concat();
            let is_laid_out = site.is_laid_out || matches!(stmt, Stmt::Map(Map { block_size: Some(_), .. }));
            let inner = Site { scope: site.scope.within(program, stmt), in_map, map_axes, side, is_laid_out };
            let taken = matches!(stmt, Stmt::If(..)).then(|| Site { scope: inner.scope.given(stmt), ..inner.clone() });
            for (body, site) in stmt.bodies_mut().into_iter().zip(taken.iter().chain([&inner])) {
                descend(program, site, body, edit);
            }
        }
        edit(program, site, list);
    }
    on_body(program, |program, body| descend(program, &Site::default(), body, edit));
}

/// The variables that a statement gives a value to, not counting its bodies.
pub fn bound_vars(stmt: &mut Stmt) -> Vec<&mut Var> {
    match stmt {
        Stmt::Assign(Target::Var(var), _) | Stmt::Collective(Collective { to: var, .. }) => vec![var],
        Stmt::Wide(wide) if !wide.is_store => wide.values.iter_mut().collect(),
        Stmt::For(For { axis, .. }) => vec![&mut axis.var],
        Stmt::Map(map) => map.axes.iter_mut().map(|axis| &mut axis.var).collect(),
        Stmt::Raw(raw) => (raw.bindings.iter_mut())
            .filter_map(|(_, binding)| if let Binding::Variable(var) = binding { Some(var) } else { None })
            .collect(),
        _ => vec![],
    }
}

/// Replaces variables in statements and in the layouts of the buffers that these declare or aim. A variable that is
/// given a value there must be replaced by a variable.
pub fn substitute(program: &mut Program, body: &mut [Stmt], values: &HashMap<Var, Expr>) {
    let replace = |expr: &mut Expr| {
        if expr.any(&|expr| matches!(expr, Expr::Var(var) if values.contains_key(var))) {
            expr.substitute(&|var| values.get(&var).cloned());
            expr.simplify();
        }
    };
    let rename = |var: &mut Var| {
        if let Some(Expr::Var(new)) = values.get(var) {
            *var = *new;
        }
    };
    walk_mut(body, &mut |stmt| {
        stmt.exprs_mut().into_iter().for_each(replace);
        bound_vars(stmt).into_iter().for_each(rename);
        match stmt {
            Stmt::Update(Update { to: Target::Var(var), .. }) => rename(var),
            Stmt::Wide(wide) => wide.values.iter_mut().for_each(rename),
            Stmt::Declare(buffer) | Stmt::Aim(buffer, _) => program[*buffer].layout_mut().for_each(replace),
            _ => {}
        }
    });
}

/// A copy of a map's body, with variables, buffers and labels of its own, and with these values for other variables.
pub fn instance(program: &mut Program, body: &[Stmt], values: impl IntoIterator<Item = (Var, Expr)>) -> Vec<Stmt> {
    let mut copy = body.to_vec();
    let mut values: HashMap<_, _> = values.into_iter().collect();
    let (mut buffers, mut labels) = (HashMap::new(), HashMap::new());
    walk_mut(&mut copy, &mut |stmt| {
        for var in bound_vars(stmt) {
            values.entry(*var).or_insert_with(|| program.add_var_like(*var).into());
        }
        if let Stmt::Label(label) | Stmt::Goto(label) = stmt {
            *label = *labels.entry(*label).or_insert_with(|| program.add_label());
        }
        if let Stmt::Declare(buffer) | Stmt::Aim(buffer, _) = stmt {
            *buffer =
                *buffers.entry(*buffer).or_insert_with(|| program.add_buffer(buffer.ty, program[*buffer].clone()));
        }
    });
    if !buffers.is_empty() {
        let renamed = |buffer: BufferId| buffers.get(&buffer).copied().unwrap_or(buffer);
        edit_elements(&mut copy, &mut |element| element.buffer = renamed(element.buffer));
        for buffer in buffers.values() {
            if let BufferKind::Alias(targets) = &mut program[*buffer].kind {
                targets.iter_mut().for_each(|target| *target = renamed(*target));
            }
        }
    }
    substitute(program, &mut copy, &values);
    copy
}

/// Gives every axis, and everything that a map assigns, a variable that nothing else in the program has.
///
/// Statements can then move in and out of maps without their variables meeting. Every pass keeps this so.
pub fn separate_variables(program: &mut Program) {
    fn assigned_directly(list: &mut [Stmt], vars: &mut Vec<Var>) {
        for stmt in list.iter_mut().filter(|stmt| !matches!(stmt, Stmt::Map(_))) {
            if stmt.axes().is_empty() {
                vars.extend(bound_vars(stmt).into_iter().map(|var| *var));
            }
            stmt.bodies_mut().into_iter().for_each(|body| assigned_directly(body, vars));
        }
    }
    fn separate(program: &mut Program, stmt: &mut Stmt) {
        stmt.bodies_mut().into_iter().flatten().for_each(|inner| separate(program, inner));
        let mut own: Vec<_> = stmt.axes().iter().map(|axis| axis.var).collect();
        if matches!(stmt, Stmt::Map(_)) {
            stmt.bodies_mut().into_iter().for_each(|body| assigned_directly(body, &mut own));
        }
        let mut values = HashMap::new();
        own.into_iter().for_each(|var| _ = values.entry(var).or_insert_with(|| program.add_var_like(var).into()));
        if !values.is_empty() {
            // The bounds are evaluated outside, where the old variables still stand.
            let axes = stmt.axes().to_vec();
            substitute(program, std::slice::from_mut(stmt), &values);
            let bounds = axes.into_iter().flat_map(|axis| [axis.start, axis.end]);
            stmt.exprs_mut().into_iter().zip(bounds).for_each(|(expr, bound)| *expr = bound);
        }
    }
    on_body(program, |program, body| body.iter_mut().for_each(|stmt| separate(program, stmt)));
}

/// Loops over the axes, the first outermost.
pub fn nest_of_loops(axes: Vec<Axis>, body: Vec<Stmt>, origin: &Origin) -> Vec<Stmt> {
    axes.into_iter().enumerate().rev().fold(body, |body, (depth, axis)| {
        let origin = if depth == 0 { origin.clone() } else { Origin::default() };
        vec![Stmt::For(For::new(axis, body, origin))]
    })
}

/// The map as loops on one thread. Its variables must be separate.
pub fn sequential(map: Map) -> Vec<Stmt> {
    nest_of_loops(map.axes, map.body, &map.origin)
}

/// The variables that the statements update and do not assign: what a map with this body reduces.
pub fn reduced_vars(body: &[Stmt]) -> Vec<(Var, &Update)> {
    let (mut updated, mut assigned) = (vec![], vec![]);
    walk(body, &mut |stmt| match stmt {
        Stmt::Update(update @ Update { to: Target::Var(var), .. }) => updated.push((*var, update)),
        _ => assigned.extend(stmt.assigned()),
    });
    assigned.sort_unstable();
    updated.retain(|(var, _)| assigned.binary_search(var).is_err());
    updated
}

/// The number of points in the box of these axes, and assignments that number them, the last axis fastest.
pub fn numbered(axes: &[Axis], number: &Expr) -> (Expr, Vec<Stmt>) {
    let extents: Vec<_> = axes.iter().map(|axis| axis.extent().at_least(0).simplified()).collect();
    let count = Expr::product(extents.iter().cloned());
    // Dividing is several times cheaper in 32 bits.
    let ty = if count.as_int().is_some_and(|count| count < 1 << 31) { Scalar::U32 } else { Scalar::I64 };
    let position = |depth: usize| {
        let below = Expr::product(extents[depth + 1..].iter().cloned()).at_least(1).cast(ty);
        let rounds = number.clone().cast(ty) / below;
        let position = if depth == 0 { rounds } else { rounds % extents[depth].clone().at_least(1).cast(ty) };
        if axes.len() == 1 { number.clone() } else { position.cast(Scalar::I64) }
    };
    let assign =
        |(depth, axis): (usize, &Axis)| Stmt::set(axis.var, (axis.start.clone() + position(depth)).simplified());
    (count.clone(), axes.iter().enumerate().map(assign).collect())
}

/// The statements, with loops for all their maps.
pub fn on_one_thread(list: Vec<Stmt>) -> Vec<Stmt> {
    let as_loops = |mut stmt: Stmt| {
        stmt.bodies_mut().into_iter().for_each(|body| *body = on_one_thread(std::mem::take(body)));
        if let Stmt::Map(map) = stmt { sequential(map) } else { vec![stmt] }
    };
    list.into_iter().flat_map(as_loops).collect()
}

/// Device work that runs a statement for each element of an array.
pub fn over_elements(
    program: &mut Program,
    array: BufferId,
    origin: &Origin,
    each: impl FnOnce(Element) -> Stmt,
) -> Stmt {
    let shape = program[array].shape.clone();
    let axes: Vec<_> = shape.into_iter().map(|len| Axis::upto(program.add_index("x"), len)).collect();
    let element = Element { buffer: array, indices: axes.iter().map(|axis| axis.var.into()).collect() };
    Stmt::Map(Map::new(axes, vec![each(element)], Side::Device, origin.clone()))
}
