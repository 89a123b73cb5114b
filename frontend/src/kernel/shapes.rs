//! Each axis of an array starts at 0, and ends after the largest index that the kernel touches.

use super::Kernel;
use super::accesses::Access;
use super::bounds::{Bound, at_most, definitions, extreme, less, limits, projected, proves};
use super::parse::Declaration;
use crate::is_arithmetic;
use indexmap::IndexMap;
use offlow_core::expr::BinaryOp;
use offlow_core::{Expr, Fault, Name, Result};

impl Kernel {
    pub(super) fn infer_shapes(&mut self, declarations: &IndexMap<Name, Declaration>) -> Result<()> {
        let mut extents = IndexMap::<(Name, usize), Vec<Expr>>::new();
        for instruction in &self.instructions {
            for access in self.accesses(instruction).iter().filter(|access| !access.subscripts.is_empty()) {
                let (name, facts) = (&access.variable, self.facts_at(access)?);
                let (span, declared) =
                    (instruction.span.word(name), declarations.get(name).and_then(|it| it.shape.as_ref()));
                for (axis, subscript) in access.subscripts.iter().enumerate() {
                    let [least, most] = self.reach(subscript, &facts);
                    let is_negative =
                        |least: &Expr| [least, subscript].iter().all(|it| !proves(&facts, &at_most(&0.into(), it)));
                    if least
                        .as_ref()
                        .is_some_and(|least| is_negative(least) && (declared.is_none() || least.as_int().is_some()))
                    {
                        let fault = span.fault(
                            Fault::OutOfBounds,
                            format!("the subscript `{subscript}` of `{name}` can be negative"),
                        );
                        return Err(fault.help("narrow the domain, guard it with `if`, or state an assumption"));
                    }
                    let extent = match (declared.map(|shape| &shape[axis]), most) {
                        (Some(extent), Some(most))
                            if less(&most, extent).as_constant().is_some_and(|slack| slack < 0) =>
                        {
                            let message = format!(
                                "the subscript `{subscript}` reaches {most}, but this axis of `{name}` has {extent} elements"
                            );
                            return Err(span.fault(Fault::OutOfBounds, message));
                        }
                        (Some(extent), _) => extent.clone(),
                        (None, Some(most)) => most + 1.into(),
                        (None, None) => {
                            let fault = span.invalid(format!(
                                "the shape of `{name}` does not follow from the subscript `{subscript}`"
                            ));
                            return Err(fault.help(format!("declare it, as in `{name}: [m]` or `{name}: float64[m]`")));
                        }
                    };
                    let known = extents.entry((name.clone(), axis)).or_default();
                    known.extend(Some(extent.simplified()).filter(|extent| !known.contains(extent)));
                }
            }
        }
        for declaration in declarations.values() {
            if !declaration.shape.iter().flatten().all(|extent| is_arithmetic(extent, &|name| self.is_parameter(name)))
            {
                return Err(declaration.span.invalid("a shape is integer arithmetic on parameters"));
            }
        }
        for ((name, axis), candidates) in extents {
            let extent = extreme(BinaryOp::Max, candidates, &self.assumptions).unwrap_or(Expr::Int(0));
            self.variables.entry(name).and_modify(|variable| variable.shape[axis] = extent);
        }
        Ok(())
    }

    /// What holds whenever the access happens.
    pub(super) fn facts_at(&self, access: &Access) -> Result<Vec<Bound>> {
        Ok([&self.points(&access.inames)?[..], &access.facts, &self.assumptions].concat())
    }

    /// The least and the greatest value of a subscript, in terms of parameters.
    pub(super) fn reach(&self, subscript: &Expr, facts: &[Bound]) -> [Option<Expr>; 2] {
        if !self.is_index(subscript) {
            return [None, None];
        }
        if self.inames_in([subscript]).is_empty() {
            return [(); 2].map(|()| Some(subscript.simplified()));
        }
        let poly = Bound::from(subscript);
        if poly.terms().any(|(atoms, _)| atoms.len() > 1 && !self.inames_in(atoms).is_empty()) {
            return [0, 1].map(|side| self.reach_of_products(&poly, side, facts));
        }
        let (name, value) = (Name::from("#"), Expr::name("#"));
        let mut bounds = [facts, &[at_most(&value, subscript), at_most(subscript, &value)]].concat();
        bounds.extend(definitions(&bounds));
        let shadow = projected(bounds, &|atom| atom.names().into_iter().all(|it| *it == name || self.is_parameter(it)));
        let [lows, highs] = limits(&shadow, &name);
        let given = [&self.assumptions[..], &projected(shadow, &|atom| *atom != value)].concat();
        [extreme(BinaryOp::Max, lows, &given), extreme(BinaryOp::Min, highs, &given)]
    }

    /// Term by term, taking every factor to be at least zero.
    fn reach_of_products(&self, poly: &Bound, side: usize, facts: &[Bound]) -> Option<Expr> {
        let term = |(atoms, coefficient): (&[Expr], i64)| {
            let factors = atoms.iter().map(|atom| self.reach(atom, facts)[side ^ usize::from(coefficient < 0)].clone());
            Some(Expr::product(factors.collect::<Option<Vec<_>>>()?) * coefficient.into())
        };
        poly.terms().map(term).try_fold(Expr::Int(0), |sum, term| Some(sum + term?)).map(|sum| sum.simplified())
    }
}
