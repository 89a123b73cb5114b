//! Folds into a matrix product the maps that copy, transpose or scale its operands, and the map that takes its result.
//!
//! ```text
//! map i, k: t[i, k] = 2 * A[i, k]    =>    C = Gemm(2, 0) of A, B
//! C = Gemm(1, 0) of t, B
//! ```
//!
//! A library reads nothing that it multiplies by zero, and the unscaled product can overflow where the scaled one does
//! not. So unless a factor is of moderate size, the original statements run instead.

use crate::analysis::{Effects, Memory, Placement, Uses, offset_from};
use crate::edit::each_list;
use crate::ir::{
    BinaryOp, BufferId, BufferKind, Call, CallKind, Element, Expr, Function, Map, Program, Side, Slab, SlabAxis, Stmt,
    Target, UnaryOp,
};
use crate::{Context, Pass, Rewrite};
use offlow_core::Scalar;
use offlow_core::expr::Float;

pub const COPIES: Pass =
    Pass { name: "fold-copies", run: |program, context| fold_into_products(program, context, false) };
pub const FACTORS: Pass =
    Pass { name: "fold-factors", run: |program, context| fold_into_products(program, context, !context.strict_fp) };

/// Without `scales`, only copies are folded.
fn fold_into_products(program: &mut Program, context: &mut Context, scales: bool) {
    let uses = Uses::of(program, &program.body);
    each_list(program, &mut |program, _, list| {
        let mut position = 0;
        while position < list.len() {
            if let Stmt::Call(call @ Call { kind: CallKind::Gemm { .. }, .. }) = &list[position] {
                let mut folding = Folding {
                    program,
                    uses: &uses,
                    list,
                    call: call.clone(),
                    parts: vec![position],
                    scales,
                    factors: vec![],
                };
                (0..2).for_each(|operand| _ = folding.operand(operand));
                folding.result(position);
                let Folding { call, parts, factors, .. } = folding;
                if parts.len() > 1 {
                    context.remark(&call.origin, Rewrite::FoldedIntoProduct(parts.len() - 1));
                    position = replace(list, call, parts, factors);
                }
            }
            position += 1;
        }
    });
}

/// Returns the position of the new statement.
fn replace(list: &mut Vec<Stmt>, call: Call, mut parts: Vec<usize>, factors: Vec<Expr>) -> usize {
    parts.sort_unstable();
    let original: Vec<_> = parts.iter().enumerate().map(|(removed, part)| list.remove(part - removed)).collect();
    let position = parts[parts.len() - 1] + 1 - parts.len();
    list.insert(
        position,
        match factors.into_iter().filter_map(is_moderate).reduce(Expr::and) {
            Some(condition) => Stmt::If(condition, vec![Stmt::Call(call)], original),
            None => Stmt::Call(call),
        },
    );
    position
}

/// The condition that a factor moves values by only a small part of their type's range. `None` if it surely holds.
fn is_moderate(factor: Expr) -> Option<Expr> {
    let real = factor.ty().scalar()?.real();
    let most = 2_f64.powi(if real == Scalar::F64 { 64 } else { 12 });
    if factor.is_number(1)
        || matches!(factor, Expr::Float(value, _) if (1.0 / most..=most).contains(&value.get().abs()))
    {
        return None;
    }
    let (size, [least, most]) = (Expr::Call(Function::Abs, vec![factor]), [1.0 / most, most].map(Float::new));
    Some(Expr::Float(least, real).less_or_equal(size.clone()).and(size.less_or_equal(Expr::Float(most, real))))
}

struct Folding<'a> {
    program: &'a Program,
    uses: &'a Uses,
    list: &'a [Stmt],
    call: Call,
    /// The positions of the statements that `call` now does the work of. It will stand at the last of them.
    parts: Vec<usize>,
    scales: bool,
    factors: Vec<Expr>,
}

/// A map that does nothing but store one value.
struct Store<'a> {
    map: &'a Map,
    to: &'a Element,
    value: &'a Expr,
    effects: Effects,
}

impl<'a> Folding<'a> {
    fn operand(&mut self, operand: usize) -> Option<()> {
        let slab = &self.call.inputs[operand];
        let memory = self.passing(slab.origin.buffer)?;
        let position = (0..self.parts[0]).rev().find(|&position| self.effects(position).writes.contains(&memory))?;
        let store = self.store(position)?;
        let placement = Placement::of(self.program, &store.effects, &store.map.axes, store.to)
            .filter(|at| at.fills(self.program))?;
        let (factor, source) = self.scaled(&store, store.value)?;
        let slab = self.through(slab, &placement, source)?;
        let is_clear = source.buffer != self.call.output.origin.buffer && self.can_move(position, self.parts[0]);
        is_clear.then(|| {
            self.call.inputs[operand] = slab;
            self.scale(factor);
            self.parts.push(position);
        })
    }

    fn result(&mut self, own: usize) -> Option<()> {
        let product = self.call.output.origin.buffer;
        let memory = self.passing(product)?;
        let position = (own + 1..self.list.len()).find(|&position| self.effects(position).reads.contains(&memory))?;
        let store = self.store(position)?;
        let terms = match store.value {
            Expr::Binary(BinaryOp::Add, a, b) => vec![&**a, &**b],
            value => vec![value],
        };
        let terms: Vec<_> = terms
            .into_iter()
            .filter(|term| !term.is_number(0))
            .map(|term| self.scaled(&store, term))
            .collect::<Option<_>>()?;
        let (own_terms, others): (Vec<_>, Vec<_>) =
            terms.into_iter().partition(|(_, element)| element.buffer == product);
        let [(factor, read)] = own_terms.try_into().ok()?;
        let placement =
            Placement::of(self.program, &store.effects, &store.map.axes, read).filter(|at| at.fills(self.program))?;
        Placement::of(self.program, &store.effects, &store.map.axes, store.to)?;
        let output = self.through(&self.call.output, &placement, store.to)?;
        let extents = self.call.output.axes.iter().map(|axis| axis.extent.clone());
        let is_whole = Expr::product(extents) == Expr::product(self.program[product].shape.iter().cloned());
        let is_apart = self
            .call
            .inputs
            .iter()
            .all(|input| input.origin.buffer != store.to.buffer && !self.may_point_into(input, store.to.buffer));
        if !is_whole || !is_apart || others.iter().any(|(_, element)| *element != store.to) {
            return None;
        }
        self.parts.iter().all(|&part| self.can_move(part, position)).then_some(())?;
        self.scale(factor);
        if let (CallKind::Gemm { beta, .. }, Some((kept, _))) = (&mut self.call.kind, others.into_iter().next()) {
            self.factors.push(kept.clone());
            *beta = kept;
        }
        self.call.output = output;
        self.parts.push(position);
        Some(())
    }

    /// The buffer's memory, if it only passes one statement's result to one other.
    fn passing(&self, buffer: BufferId) -> Option<Memory> {
        let memory = Memory::Buffer(buffer);
        (self.program[buffer].kind == BufferKind::Temporary && self.uses.counts(memory) == (1, 2)).then_some(memory)
    }

    fn may_point_into(&self, slab: &Slab, buffer: BufferId) -> bool {
        matches!(&self.program[slab.origin.buffer].kind, BufferKind::Alias(targets) if targets.contains(&buffer))
    }

    fn effects(&self, position: usize) -> Effects {
        Effects::of_one(self.program, &self.list[position])
    }

    /// Whether a statement can go down to just before `to`, past all that are not parts.
    fn can_move(&self, from: usize, to: usize) -> bool {
        let moved = self.effects(from);
        (from + 1..to)
            .filter(|position| !self.parts.contains(position))
            .all(|position| !self.effects(position).conflicts(&moved))
    }

    fn store(&self, position: usize) -> Option<Store<'a>> {
        let Stmt::Map(map) = &self.list[position] else { return None };
        let [Stmt::Assign(Target::Element(to), value)] = map.body.as_slice() else { return None };
        (map.side == self.call.side).then(|| Store { map, to, value, effects: self.effects(position) })
    }

    /// The value as an element times something that the host knows.
    fn scaled(&self, store: &Store<'_>, value: &'a Expr) -> Option<(Expr, &'a Element)> {
        let is_on_device =
            |part: &Expr| matches!(part, Expr::Load(element) if self.program[element.buffer].side == Side::Device);
        let is_factor =
            |expr: &Expr| self.scales && store.effects.keeps(self.program, expr) && !expr.any(&is_on_device);
        let one = Expr::number(1, value.ty().scalar()?);
        match value {
            Expr::Load(element) => Some((one, element)),
            Expr::Unary(UnaryOp::Neg, inner) if self.scales => self
                .scaled(store, inner)
                .map(|(factor, element)| (Expr::unary(UnaryOp::Neg, factor).simplified(), element)),
            Expr::Binary(BinaryOp::Mul, a, b) => {
                let (factor, rest) = [(a, b), (b, a)].into_iter().find(|(factor, _)| is_factor(factor))?;
                self.scaled(store, rest).map(|(inner, element)| (times(inner, (**factor).clone()), element))
            }
            _ => None,
        }
    }

    fn scale(&mut self, factor: Expr) {
        if let CallKind::Gemm { alpha, .. } = &mut self.call.kind {
            *alpha = times(alpha.clone(), factor.clone());
            self.factors.push(if factor.is_number(1) { factor } else { alpha.clone() });
        }
    }

    /// The slab of `other` that a map pairs with this slab of the placed buffer, if a library can walk it as it is.
    fn through(&self, slab: &Slab, placement: &Placement, other: &Element) -> Option<Slab> {
        let vars: Vec<_> = placement.dimensions.iter().filter_map(|extent| Some(extent.axis.as_ref()?.0)).collect();
        let is_plain = |index: &Expr| !index.has_load() && vars.iter().filter(|var| index.uses(**var)).count() <= 1;
        let axis = |axis: &SlabAxis| {
            let var = placement.dimensions.get(axis.dimension).and_then(|extent| extent.axis.as_ref());
            let Some((var, _)) = var.filter(|_| !axis.extent.is_number(1) && !axis.step.is_number(0)) else {
                return Some(SlabAxis { dimension: 0, step: 0.into(), extent: axis.extent.clone() });
            };
            let [dimension] = (0..other.indices.len()).filter(|&d| other.indices[d].uses(*var)).collect::<Vec<_>>()[..]
            else {
                return None;
            };
            (offset_from(&other.indices[dimension], *var)?.0 == 1).then(|| SlabAxis { dimension, ..axis.clone() })
        };
        let axes: Vec<_> = slab.axes.iter().map(axis).collect::<Option<_>>()?;
        let strides = &self.program[other.buffer].strides;
        let is_dense = |axis: &SlabAxis| axis.step.is_number(1) && strides[axis.dimension].is_number(1);
        let first = placement.axes_at(&slab.origin.indices);
        let mut origin = other.clone();
        for index in &mut origin.indices {
            index.substitute(&|var| first.iter().find(|(own, _)| *own == var).map(|(_, value)| value.clone()));
            index.simplify();
        }
        let is_usable = other.indices.iter().all(is_plain)
            && axes[1..].iter().any(is_dense)
            && self.program[other.buffer].is_distinct();
        is_usable.then_some(Slab { origin, axes })
    }
}

fn times(a: Expr, b: Expr) -> Expr {
    match (a.is_number(1), b.is_number(1)) {
        (true, _) => b,
        (_, true) => a,
        _ => a * b,
    }
}
