//! Updates of one element by many iterations, and their rewriting as a running value in a variable.

use crate::analysis::{Footprint, Memory, Mode, walk};
use crate::edit::{reduced_vars, walk_mut};
use crate::ir::{
    Axis, BinaryOp, Binding, Combine, Element, Expr, Map, Program, Reduction, Stmt, Target, UnaryOp, Update,
};

/// An element that a body only ever updates, in one way.
#[derive(Clone, Debug, PartialEq)]
pub struct Accumulated {
    pub element: Element,
    pub reduction: Reduction,
    /// Whether some iterations may leave it alone. Its subscripts may then be out of bounds.
    pub is_conditional: bool,
}

/// The elements that a body over `axes` accumulates into, and whose subscripts change with nothing but `kept`.
pub fn accumulated(program: &Program, axes: &[Axis], body: &[Stmt], kept: &[Axis]) -> Vec<Accumulated> {
    let footprint = Footprint::of_body(program, axes, body);
    let mut found: Vec<Accumulated> = vec![];
    walk(body, &mut |stmt| {
        let Stmt::Update(Update { to: Target::Element(element), combine: Combine::Known(reduction), .. }) = stmt else {
            return;
        };
        let Some(accesses) = footprint.accesses.get(&Memory::Buffer(element.buffer)) else { return };
        if element.buffer.ty.scalar().is_some()
            && accesses.iter().all(|access| access.mode == Mode::Update(Some(*reduction)) && access.element.is_some())
            && footprint.is_fixed_by(&element.indices, kept)
            && !footprint.private.contains(&element.buffer)
            && found.iter().all(|known| known.element != *element)
        {
            let is_conditional = !body.iter().any(|outermost| std::ptr::eq(outermost, stmt));
            found.push(Accumulated { element: element.clone(), reduction: *reduction, is_conditional });
        }
    });
    found
}

/// The axes that the first element accumulated over the map has in its subscripts, and the rest, which it reduces.
pub fn kept_and_reduced(program: &Program, map: &Map) -> Option<(Vec<Axis>, Vec<Axis>)> {
    accumulated(program, &map.axes, &map.body, &map.axes).iter().find_map(|Accumulated { element, .. }| {
        let is_kept = |axis: &Axis| element.indices.iter().any(|index| index.uses(axis.var));
        let (kept, reduced): (Vec<_>, Vec<_>) = map.axes.iter().cloned().partition(is_kept);
        (!reduced.is_empty()).then_some((kept, reduced))
    })
}

/// The statement, a loop or a map, with each of these elements gathered in a variable and updated once after it.
pub fn accumulate(program: &mut Program, mut stmt: Stmt, elements: Vec<Accumulated>) -> Vec<Stmt> {
    let may_be_empty = stmt.axes().iter().any(|axis| axis.extent().as_int().is_none_or(|extent| extent <= 0));
    let (mut before, mut after) = (vec![], vec![]);
    for Accumulated { element, reduction, is_conditional } in elements {
        let Some(ty) = element.buffer.ty.scalar() else { continue };
        let total = program.add_var(format!("{}_part", program[element.buffer].name), ty);
        let is_surely_inside = (element.indices.iter().zip(&program[element.buffer].shape))
            .all(|(index, extent)| index.as_int().zip(extent.as_int()).is_some_and(|(i, n)| (0..n).contains(&i)));
        let ran = stmt.axes().iter().map(|axis| axis.start.clone().less(axis.end.clone())).reduce(Expr::and);
        let to = Target::Element(element);
        walk_mut(std::slice::from_mut(&mut stmt), &mut |stmt| match stmt {
            Stmt::Update(update) if update.to == to => (update.to, update.atomic) = (Target::Var(total), false),
            _ => {}
        });
        let identity = Expr::identity(reduction, ty);
        before.push(Stmt::set(total, identity.clone()));
        let update = Stmt::update(to, reduction, total, true);
        after.push(match ran {
            _ if is_surely_inside => update,
            _ if is_conditional => {
                let is_unchanged = Expr::binary(BinaryOp::Eq, total.into(), identity);
                Stmt::when(Expr::unary(UnaryOp::Not, is_unchanged), vec![update])
            }
            Some(ran) if may_be_empty => Stmt::when(ran.simplified(), vec![update]),
            _ => update,
        });
    }
    before.into_iter().chain([stmt]).chain(after).collect()
}

/// Whether several threads can run this body together: each the code between its maps, and a share of each map.
pub fn is_shareable(body: &[Stmt]) -> bool {
    body.iter().all(|stmt| match stmt {
        Stmt::Map(map) => {
            let reduced = reduced_vars(&map.body);
            reduced.iter().all(|(var, update)| {
                let alike = reduced.iter().all(|(other, same)| other != var || same.combine == update.combine);
                alike && matches!(update.combine, Combine::Known(_)) && var.ty.scalar().is_some()
            })
        }
        // Only one thread may run such code, and the others would not see what it assigns.
        Stmt::Raw(raw) => {
            let binds = |test: fn(&Binding) -> bool| raw.bindings.iter().any(|(_, binding)| test(binding));
            let has_effect = raw.side_effects || binds(|b| matches!(b, Binding::Pointer { written: true, .. }));
            !(has_effect && binds(|binding| matches!(binding, Binding::Variable(_))))
        }
        _ => stmt.bodies().into_iter().all(|inner| is_shareable(inner)),
    })
}
