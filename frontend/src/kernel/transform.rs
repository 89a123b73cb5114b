//! Transformations of the domain and of its loops.

use super::bounds::{self, at_most, less, linear, substituted};
use super::reductions::as_reduction;
use super::text::choices;
use super::{Iname, Kernel, Tag};
use offlow_core::{Diagnostic, Expr, Fault, Name, Result};

impl Kernel {
    pub(super) fn iname_choices(&self, wanted: &str) -> String {
        choices("inames", wanted, self.inames.keys())
    }

    pub(super) fn iname(&self, name: &str) -> Result<Name> {
        let name = name.trim();
        self.inames.get_key_value(name).map(|(name, _)| name.clone()).ok_or_else(|| {
            let domain = self.inames.values().next().map(|iname| iname.span.excerpt()).unwrap_or_default();
            Diagnostic::new(Fault::Option, format!("there is no iname `{name}`{domain}")).help(self.iname_choices(name))
        })
    }

    /// `iname` becomes `NAME_inner + size * NAME_outer`. Tiles start at multiples of `size`, and the old bounds guard them.
    pub fn split_iname(&self, iname: &str, size: u32, outer_tag: Tag, inner_tag: Tag) -> Result<Self> {
        self.split_iname_with_slabs(iname, size, [outer_tag, inner_tag], [0; 2])
    }

    /// As [`Self::split_iname`]. So many tiles at the start and at the end get code of their own, which spares the
    /// others the guard on that side.
    pub fn split_iname_with_slabs(&self, iname: &str, size: u32, tags: [Tag; 2], slabs: [u32; 2]) -> Result<Self> {
        let (mut kernel, old) = (self.edited(), self.iname(iname)?);
        let Iname { tag, span, .. } = &self.inames[&old];
        if size == 0 {
            return Err(span.fault(Fault::Option, format!("`{old}` cannot be split by 0")));
        }
        if *tag != Tag::Serial {
            return Err(span.fault(Fault::Option, format!("`{old}` is tagged `{tag}`, so it cannot be split")));
        }
        let parts = ["outer", "inner"].map(|part| self.fresh_name(&format!("{old}_{part}")));
        let position = self.inames.get_index_of(&old).unwrap_or_default();
        let tagged = parts.iter().zip(tags).map(|(name, tag)| (name.clone(), Iname { tag, ..Iname::serial(span) }));
        kernel.inames.splice(position..=position, tagged).for_each(drop);
        kernel.inames[position].slabs = slabs;

        let ([outer, inner], size) = (parts.clone().map(Expr::Name), i64::from(size));
        let at = |offset: Expr| offset + Expr::Int(size) * outer.clone();
        let replacing = |value: Expr| {
            let old = &old;
            move |name: &Name| (name == old).then(|| value.clone())
        };
        // The outer iname gets bounds of its own: a tile must reach each old bound with its nearer end.
        let of_tiles = self.domain.iter().filter_map(|bound| {
            let (slope, _) = linear(bound, &Expr::Name(old.clone())).filter(|(slope, _)| *slope != 0)?;
            Some(substituted(bound, &replacing(at(Expr::Int(if slope > 0 { size - 1 } else { 0 })))))
        });
        let of_points = self.domain.iter().map(|bound| substituted(bound, &replacing(at(inner.clone()))));
        kernel.domain =
            of_tiles.chain([at_most(&0.into(), &inner), less(&inner, &size.into())]).chain(of_points).collect();

        for instruction in &mut kernel.instructions {
            if instruction.inames.remove(&old) {
                instruction.inames.extend(parts.clone());
            }
            for expr in instruction.exprs_mut() {
                expr.rewrite(&mut |part| {
                    if as_reduction(part).is_some_and(|(_, inames, _)| inames.contains(&old))
                        && let Expr::Call(_, arguments) = part
                    {
                        let position = arguments.iter().position(|it| it.as_name() == Some(&old)).unwrap_or_default();
                        arguments.splice(position..=position, [outer.clone(), inner.clone()]);
                    }
                });
                expr.substitute(&replacing(at(inner.clone())));
            }
        }
        let renamed = |name: &Name| if *name == old { parts.to_vec() } else { vec![name.clone()] };
        kernel.priorities = self.priorities.iter().flat_map(renamed).collect();
        Ok(kernel)
    }

    /// From text such as `i: g.0, j: l.0`. An iname keeps the parallel tag that it has.
    pub fn tag_inames(&self, tags: &str) -> Result<Self> {
        let mut kernel = self.edited();
        for pair in tags.split(',').filter(|pair| !pair.trim().is_empty()) {
            let malformed = || Diagnostic::new(Fault::Option, format!("`{}` is not `INAME: TAG`", pair.trim()));
            let (name, tag) = pair.split_once(':').ok_or_else(malformed)?;
            let (name, tag) = (self.iname(name)?, tag.parse()?);
            let iname = &mut kernel.inames[&name];
            match std::mem::replace(&mut iname.tag, tag) {
                Tag::Serial | Tag::Unrolled => {}
                earlier if earlier == tag => {}
                earlier => {
                    return Err(iname.span.fault(Fault::Option, format!("`{name}` is already tagged `{earlier}`")));
                }
            }
        }
        Ok(kernel)
    }

    /// The preferred nesting of serial loops, outermost first, from text such as `k, i`.
    pub fn prioritize_loops(&self, inames: &str) -> Result<Self> {
        let (mut kernel, order) =
            (self.edited(), inames.split(',').map(|name| self.iname(name)).collect::<Result<Vec<_>>>()?);
        kernel.priorities.retain(|name| !order.contains(name));
        kernel.priorities.extend(order);
        Ok(kernel)
    }

    /// Puts values in the place of parameters, which stop being arguments.
    pub fn fix_parameters<'a>(&self, values: impl IntoIterator<Item = (&'a str, i64)>) -> Result<Self> {
        let mut kernel = self.edited();
        for (name, value) in values {
            let may_be_fixed = |it: &super::Variable| it.role == super::Role::Parameter;
            let Some(parameter) = kernel.variables.remove(name).filter(may_be_fixed) else {
                return Err(Diagnostic::new(Fault::Option, format!("there is no parameter `{name}`"))
                    .help(self.parameter_choices(name)));
            };
            let value_of = |other: &Name| (other == name).then_some(Expr::Int(value));
            for bound in kernel.domain.iter_mut().chain(&mut kernel.assumptions) {
                *bound = substituted(bound, &value_of);
            }
            if !bounds::may_hold(&kernel.assumptions) {
                return Err(parameter
                    .span
                    .fault(Fault::Option, format!("`{name}` = {value} contradicts the assumptions")));
            }
            kernel.assumptions.retain(|bound| bound.as_constant().is_none());
            kernel.instructions.iter_mut().flat_map(|it| it.exprs_mut()).for_each(|expr| expr.substitute(&value_of));
            for extent in kernel.variables.values_mut().flat_map(|variable| &mut variable.shape) {
                extent.substitute(&value_of);
                *extent = extent.simplified();
                *extent = extent.as_int().map_or(extent.clone(), |size| size.max(0).into());
            }
        }
        Ok(kernel)
    }
}
