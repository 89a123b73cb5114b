//! Gives every buffer that a kernel declares a length that the host knows, so that the host can reserve its memory.
//!
//! A length that follows loop counters is found by running those loops on the host. One that follows the data is found by
//! trying. An iteration that has too little room says how much it needs and gives up, and the host launches again:
//!
//! ```text
//! map i                        room = 0
//!   declare tmp[n[i]]          loop
//!   ...                  =>      map i
//!                                  if n[i] > room: needed = max(needed, n[i]); give up
//!                                  declare tmp[room]
//!                                  ...
//!                                if needed <= room: break
//!                                room = needed; put back what the map both read and wrote
//! ```

use indexmap::IndexSet;
use offlow_loops::analysis::{Effects, Memory, any, expr_accesses, walk};
use offlow_loops::cpp::{Local, mentions};
use offlow_loops::edit::nest_of_loops;
use offlow_loops::ir::{
    Axis, Buffer, BufferId, Element, Expr, Label, Map, Origin, Program, Reduction, Side, Slab, Stmt, Target, Type, Var,
};

/// A buffer whose length only the kernel can find.
pub struct Room {
    buffer: BufferId,
    /// The length that an iteration wants.
    wanted: Expr,
    /// The length that this launch gives it.
    given: Var,
    /// The greatest that was wanted, on the device and on the host.
    needed: [Element; 2],
}

/// Bounds the buffers' lengths with code that it adds to `host`. Returns those that need [`Attempts`].
pub fn bound_lengths(program: &mut Program, map: &mut Map, host: &mut Vec<Stmt>) -> Vec<Room> {
    let mut declared = vec![];
    declarations(&map.body, &map.axes, &mut declared);
    declared.retain(|(buffer, _)| program[*buffer].len.as_int().is_none());
    if declared.is_empty() {
        return vec![];
    }
    let (effects, mut rooms) = (Effects::of_one(program, &Stmt::Map(map.clone())), vec![]);
    for (buffer, around) in declared {
        let wanted = program[buffer].len.clone();
        let axes = sizing_axes(program, &effects, around, &wanted);
        if axes.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        let given = program.add_index(format!("{}_room", program[buffer].name));
        program[buffer].len = given.into();
        host.push(Stmt::set(given, 0));
        match axes {
            Some(axes) => {
                host.extend(nest_of_loops(axes, vec![Stmt::set(given, wanted.at_least(given))], &Origin::default()))
            }
            None => {
                let needed = [Side::Device, Side::Host].map(|side| {
                    let buffer = program.add_buffer(Type::INDEX, Buffer::temporary("needed", vec![], side));
                    host.push(Stmt::Declare(buffer));
                    Element { buffer, indices: vec![] }
                });
                rooms.push(Room { buffer, wanted, given, needed });
            }
        }
    }
    Quitter { program, rooms: &rooms }.iteration(&mut map.body);
    rooms
}

/// Each buffer that is declared, with the axes around it.
fn declarations(list: &[Stmt], around: &[Axis], found: &mut Vec<(BufferId, Vec<Axis>)>) {
    for stmt in list {
        found.extend(stmt.declared().map(|buffer| (buffer, around.to_vec())));
        stmt.bodies().into_iter().for_each(|body| declarations(body, &[around, stmt.axes()].concat(), found));
    }
}

/// The axes that a length depends on, outermost first, or `None` if the host cannot work it out from them.
fn sizing_axes(program: &Program, kernel: &Effects, axes: Vec<Axis>, len: &Expr) -> Option<Vec<Axis>> {
    let mut needed = vec![len.clone()];
    let mut used: Vec<Axis> = vec![];
    for axis in axes.into_iter().rev() {
        if needed.iter().any(|expr| expr.uses(axis.var)) {
            needed.extend([axis.start.clone(), axis.end.clone()]);
            used.insert(0, axis);
        }
    }
    let is_unknown = |expr: &Expr| match expr {
        Expr::Var(var) => kernel.writes.contains(&Memory::Var(*var)) && used.iter().all(|axis| axis.var != *var),
        Expr::Load(element) => program[element.buffer].side == Side::Device,
        _ => false,
    };
    (!needed.iter().any(|expr| expr.any(&is_unknown))).then_some(used)
}

/// Makes an iteration give up when it has too little room, and with it the iterations of the maps around it.
struct Quitter<'a> {
    program: &'a mut Program,
    rooms: &'a [Room],
}

impl Quitter<'_> {
    fn room_of(&self, stmt: &Stmt) -> Option<&Room> {
        self.rooms.iter().find(|room| stmt.declared() == Some(room.buffer))
    }

    /// Returns the variable that says, at the end of the body, whether it gave up. `None` if it never does.
    fn iteration(&mut self, body: &mut Vec<Stmt>) -> Option<Var> {
        if !any(body, |stmt| self.room_of(stmt).is_some()) {
            return None;
        }
        let (gave_up, end) = (self.program.add_var("gave_up", Type::BOOL), self.program.add_label());
        self.list(body, gave_up, end);
        body.insert(0, Stmt::set(gave_up, Expr::bool(false)));
        body.push(Stmt::Label(end));
        Some(gave_up)
    }

    fn list(&mut self, list: &mut Vec<Stmt>, gave_up: Var, end: Label) {
        let mut pending: Vec<_> = std::mem::take(list).into_iter().rev().collect();
        while let Some(mut stmt) = pending.pop() {
            if let Some(Room { wanted, given, needed: [needed, _], .. }) = self.room_of(&stmt) {
                let ask = Stmt::update(Target::Element(needed.clone()), Reduction::Max, wanted.clone(), true);
                list.push(Stmt::set(gave_up, Expr::from(*given).less(wanted.clone())));
                list.push(Stmt::when(gave_up.into(), vec![ask, Stmt::Goto(end)]));
            }
            match stmt {
                Stmt::Map(mut map) => {
                    let inner = self.iteration(&mut map.body);
                    map.body.extend(inner.map(|inner| Stmt::update(Target::Var(gave_up), Reduction::Or, inner, false)));
                    list.push(Stmt::Map(map));
                    list.extend(inner.map(|_| Stmt::when(gave_up.into(), vec![Stmt::Goto(end)])));
                }
                _ => {
                    stmt.bodies_mut().into_iter().for_each(|body| self.list(body, gave_up, end));
                    list.push(stmt);
                }
            }
        }
    }
}

/// What lets a map be launched again and again, until it has room.
pub struct Attempts {
    /// Declares and fills copies of the buffers that the map both reads and writes.
    pub save: Vec<Stmt>,
    /// Puts those buffers back as they were.
    pub restore: Vec<Stmt>,
}

impl Attempts {
    pub fn of(program: &mut Program, map: &Map, rooms: &[Room]) -> Self {
        let (mut save, mut restore) = (vec![], vec![]);
        let is_result = |buffer: &BufferId| rooms.iter().all(|room| room.needed[0].buffer != *buffer);
        for buffer in changed_inputs(program, map).into_iter().filter(is_result) {
            let (name, shape) = (format!("{}_before", program[buffer].name), program[buffer].shape.clone());
            let before = program.add_buffer(buffer.ty, Buffer::temporary(name, shape.clone(), Side::Device));
            let mut copy = |from, to| {
                let axis = |extent: &Expr| Axis::upto(program.add_index("i"), extent.clone());
                let axes: Vec<_> = shape.iter().map(axis).collect();
                let indices: Vec<Expr> = axes.iter().map(|axis| axis.var.into()).collect();
                let store = Stmt::store(Element { buffer: to, indices: indices.clone() }, Expr::load(from, indices));
                Stmt::Map(Map { block_size: None, ..map.with(axes, vec![store]) })
            };
            save.extend([Stmt::Declare(before), copy(buffer, before)]);
            restore.push(copy(before, buffer));
        }
        Self { save, restore }
    }

    /// Host code that repeats `launch` until every room is large enough.
    pub fn around(self, rooms: &[Room], launch: Vec<Stmt>) -> Vec<Stmt> {
        let transfer = |from: &Element, to: &Element| {
            let [from, to] = [from, to].map(|origin| Slab { origin: origin.clone(), axes: vec![] });
            Stmt::Transfer(from, to)
        };
        let (mut before, mut after, mut widen, mut has_fitted) = (vec![], vec![], vec![], Expr::bool(true));
        for Room { given, needed: [on_device, on_host], .. } in rooms {
            let needed = Expr::Load(on_host.clone());
            before.extend([Stmt::store(on_host.clone(), *given), transfer(on_host, on_device)]);
            after.push(transfer(on_device, on_host));
            has_fitted = has_fitted.and(needed.clone().equals(*given));
            // Doubling keeps the attempts few where each gets only a little further.
            let wider = Stmt::set(*given, needed.clone().at_least(Expr::from(*given) * 2));
            widen.push(Stmt::when(Expr::from(*given).less(needed), vec![wider]));
        }
        after.push(Stmt::when(has_fitted.simplified(), vec![Stmt::Break]));
        let attempt = [before, launch, after, widen, self.restore].concat();
        [self.save, vec![Stmt::While(Expr::bool(true), attempt)]].concat()
    }
}

/// The buffers from outside a map whose values it both uses and changes.
fn changed_inputs(program: &Program, map: &Map) -> Vec<BufferId> {
    let (effects, mut named, mut own) = (Effects::of(program, &map.body), IndexSet::new(), vec![]);
    walk(&map.body, &mut |stmt| {
        mentions(program, stmt, &mut |local| _ = named.insert(local));
        own.extend(if let Stmt::Declare(buffer) | Stmt::Aim(buffer, _) = stmt { Some(*buffer) } else { None });
    });
    let is_changed_input = |&buffer: &BufferId| {
        let (load, mut is_both) = (Expr::load(buffer, vec![]), false);
        expr_accesses(program, &load, &mut |access| {
            is_both |= access.is_addressed()
                && effects.reads.contains(&access.memory)
                && effects.writes.contains(&access.memory);
        });
        is_both && program[buffer].side == Side::Device && !own.contains(&buffer)
    };
    let buffers = named.into_iter().filter_map(|local| if let Local::Buffer(id) = local { Some(id) } else { None });
    buffers.filter(is_changed_input).collect()
}
