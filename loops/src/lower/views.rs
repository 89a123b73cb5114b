//! Regions of buffers, and the containers that point into them: views, references and nested graphs' arguments.

use super::Lowerer;
use crate::ir::{Buffer, BufferId, BufferKind, Element, Expr, Program, Slab, SlabAxis, Stmt, Type};
use offlow_core::{Container, ContainerKind, Diagnostic, Name, Result, Subset};

pub(super) fn unit_axis() -> SlabAxis {
    SlabAxis { dimension: 0, step: 0.into(), extent: 1.into() }
}

pub(super) fn is_unit(axis: &SlabAxis) -> bool {
    axis.extent.as_int() == Some(1)
}

pub(super) fn whole(id: BufferId, buffer: &Buffer) -> Slab {
    let axis = |(dimension, extent): (usize, &Expr)| SlabAxis { dimension, step: 1.into(), extent: extent.clone() };
    let origin = Element { buffer: id, indices: vec![0.into(); buffer.shape.len()] };
    Slab { origin, axes: buffer.shape.iter().enumerate().map(axis).collect() }
}

pub(super) fn squeezed(slab: &Slab) -> Slab {
    Slab { origin: slab.origin.clone(), axes: slab.axes.iter().filter(|axis| !is_unit(axis)).cloned().collect() }
}

pub(super) fn extents(slab: &Slab) -> Vec<Expr> {
    slab.axes.iter().map(|axis| axis.extent.clone()).collect()
}

/// The number of values from `start` up to and including `last`.
pub(super) fn count(start: &Expr, last: &Expr, step: &Expr) -> Expr {
    let (distance, stride) = match step.as_int() {
        Some(step) if step < 0 => (start.clone() - last.clone(), Expr::index(step.saturating_neg())),
        _ => (last.clone() - start.clone(), step.clone()),
    };
    (distance + stride.clone()).floor_div(stride).simplified()
}

/// Replaces each alias among the targets of an alias by its own targets.
pub(super) fn resolve_alias_targets(program: &mut Program) {
    let targets =
        |buffer: &Buffer| if let BufferKind::Alias(targets) = &buffer.kind { Some(targets.clone()) } else { None };
    for position in 0..program.buffers_mut().len() {
        let Some(mut pending) = targets(&program.buffers_mut()[position]) else { continue };
        let mut reached = std::collections::BTreeSet::new();
        while let Some(next) = pending.pop() {
            if reached.insert(next) {
                pending.extend(targets(&program[next]).unwrap_or_default());
            }
        }
        reached.retain(|&id| targets(&program[id]).is_none());
        program.buffers_mut()[position].kind = BufferKind::Alias(reached.into_iter().collect());
    }
}

impl Lowerer<'_> {
    /// A subset of a container, with one axis for each range, and one more after each range that is tiled.
    pub(super) fn region_of(&mut self, data: &Slab, subset: &Subset) -> Result<Slab> {
        if subset.rank() != data.axes.len() {
            let name = &self.program[data.origin.buffer].name;
            return Err(Diagnostic::invalid(format!("the subset [{subset}] does not fit the dimensions of `{name}`")));
        }
        let (mut starts, mut axes) = (vec![], vec![]);
        for (range, along) in subset.0.iter().zip(&data.axes) {
            let (start, step) = (self.index(&range.start)?, self.index(&range.step)?);
            let extent =
                if range.start == range.end { 1.into() } else { count(&start, &self.index(&range.end)?, &step) };
            axes.push(SlabAxis { dimension: along.dimension, step: Expr::product([step, along.step.clone()]), extent });
            if range.tile.as_int() != Some(1) {
                axes.push(SlabAxis { extent: self.index(&range.tile)?, ..along.clone() });
            }
            starts.push(start);
        }
        Ok(Slab { origin: data.element(&starts), axes })
    }

    /// Keeps a region in its place even if the data that its subscripts read is written.
    pub(super) fn pin_origin(&mut self, name: &str, region: &mut Slab) {
        for index in &mut region.origin.indices {
            *index = self.pinned(&format!("{name}_start"), index.clone());
        }
    }

    /// The distance between neighbours along an axis, in elements.
    pub(super) fn stride(&self, slab: &Slab, axis: &SlabAxis) -> Expr {
        let stride = self.program[slab.origin.buffer].strides.get(axis.dimension).cloned();
        Expr::product([stride.unwrap_or(0.into()), axis.step.clone()])
    }

    /// A container that points at the first element of `region`.
    pub(super) fn alias(&mut self, name: &Name, container: &Container, region: &Slab) -> Result<Slab> {
        if matches!(container.kind, ContainerKind::Structure { .. } | ContainerKind::Containers { .. }) {
            return Err(self.frame.unknown(name));
        }
        if self.queues.contains_key(&region.origin.buffer) {
            let slab = if region.axes.len() == container.rank() { region.clone() } else { squeezed(region) };
            let padding = vec![unit_axis(); container.rank().saturating_sub(slab.axes.len())];
            return Ok(Slab { origin: slab.origin, axes: [padding, slab.axes].concat() });
        }
        let (ty, layout) = (self.ty(&container.dtype)?, self.layout(name, container, BufferKind::Alias(vec![]))?);
        let mut slab = match container.kind {
            ContainerKind::Reference => self.aimed(ty, layout, &region.origin),
            _ => self.view(ty, layout, region),
        };
        if container.kind == ContainerKind::Scalar {
            slab.axes.push(unit_axis());
        }
        self.with_offset(slab, container)
    }

    /// The memory from the start of `region`, with this type and layout.
    pub(super) fn view(&mut self, ty: Type, layout: Buffer, region: &Slab) -> Slab {
        let embedded = (ty == region.origin.buffer.ty).then(|| self.embedded(&layout.shape, &layout.strides, region));
        embedded.flatten().unwrap_or_else(|| self.aimed(ty, layout, &region.origin))
    }

    /// The same addresses with another type. Its last axis is taken to be contiguous.
    pub(super) fn reinterpreted(&mut self, name: &Name, region: &Slab, ty: Type) -> Slab {
        let layout = Buffer::temporary(name.clone(), extents(region), self.side);
        self.aimed(ty, layout, &region.origin)
    }

    fn aimed(&mut self, ty: Type, layout: Buffer, at: &Element) -> Slab {
        let side = self.program[at.buffer].side;
        let id = self.program.add_buffer(ty, Buffer { side, kind: BufferKind::Alias(vec![]), ..layout });
        self.aim(id, at.clone());
        whole(id, &self.program[id])
    }

    pub(super) fn aim(&mut self, alias: BufferId, at: Element) {
        if let BufferKind::Alias(targets) = &mut self.program[alias].kind {
            targets.push(at.buffer);
        }
        self.emit(Stmt::Aim(alias, at));
    }

    /// A layout as axes of the region's own buffer, if each of its dimensions stays within one of the buffer's.
    pub(super) fn embedded(&self, shape: &[Expr], strides: &[Expr], region: &Slab) -> Option<Slab> {
        let buffer = &self.program[region.origin.buffer];
        let mut axes: Vec<Option<SlabAxis>> = vec![None; shape.len()];
        let is_wide = |dimension: usize| shape[dimension].as_int() != Some(1);
        // Each axis of the region may be split among several dimensions.
        for along in region.axes.iter().filter(|axis| !is_unit(axis)) {
            let (mut trial, mut covered) = (axes.clone(), Expr::index(1));
            while covered != along.extent {
                let stride = Expr::product([self.stride(region, along), covered.clone()]);
                let fits = |&own: &usize| trial[own].is_none() && is_wide(own) && strides[own] == stride;
                let Some(own) = (0..shape.len()).find(fits) else { break };
                let step = Expr::product([along.step.clone(), covered.clone()]);
                trial[own] = Some(SlabAxis { dimension: along.dimension, step, extent: shape[own].clone() });
                covered = Expr::product([covered, shape[own].clone()]);
            }
            if covered == along.extent {
                axes = trial;
            }
        }
        // The region is often only a summary, so the rest are matched with the buffer itself.
        let wide_dimensions = buffer.shape.iter().filter(|extent| extent.as_int() != Some(1)).count();
        let mut rest: Vec<_> = (0..shape.len()).filter(|&own| axes[own].is_none()).collect();
        rest.sort_by_key(|&own| !is_wide(own));
        for own in rest {
            let fits = |&dimension: &usize| {
                let limit = &buffer.shape[dimension];
                let is_alone = buffer.shape.len() == 1 || (wide_dimensions == 1 && limit.as_int() != Some(1));
                let slack = limit.polynomial().plus_scaled(-1, &shape[own].polynomial());
                buffer.strides[dimension] == strides[own]
                    && axes.iter().flatten().all(|axis| axis.dimension != dimension || axis.step.as_int() == Some(0))
                    && (is_alone || slack.is_some_and(|slack| slack.terms().all(|(_, coefficient)| coefficient > 0)))
            };
            axes[own] = Some(match (0..buffer.shape.len()).find(fits) {
                Some(dimension) => SlabAxis { dimension, step: 1.into(), extent: shape[own].clone() },
                None if !is_wide(own) => unit_axis(),
                None => return None,
            });
        }
        Some(Slab { origin: region.origin.clone(), axes: axes.into_iter().flatten().collect() })
    }

    /// Whether the elements are consecutive in memory, in row-major order.
    pub(super) fn is_dense(&self, slab: &Slab) -> bool {
        let mut expected = Expr::index(1);
        slab.axes.iter().rev().filter(|axis| !is_unit(axis)).all(|axis| {
            let next = Expr::product([expected.clone(), axis.extent.clone()]);
            self.stride(slab, axis) == std::mem::replace(&mut expected, next)
        })
    }

    /// Whether two regions may share an element.
    pub(super) fn may_overlap(&self, a: &Slab, b: &Slab) -> bool {
        if a.origin.buffer != b.origin.buffer {
            let is_loose =
                |slab: &Slab| self.program[slab.origin.buffer].kind == BufferKind::Argument { may_alias: true };
            let roots = self.roots(a.origin.buffer);
            return (is_loose(a) && is_loose(b)) || self.roots(b.origin.buffer).iter().any(|root| roots.contains(root));
        }
        let last = |slab: &Slab| {
            let is_rising = slab.axes.iter().all(|axis| axis.step.as_int().is_some_and(|step| step >= 0));
            is_rising.then(|| slab.element(&slab.axes.iter().map(|axis| axis.extent.clone() - 1).collect::<Vec<_>>()))
        };
        let precedes = |a: &Slab, b: &Slab| {
            let ends = last(a).zip(last(b)).map_or(vec![], |(a, _)| a.indices);
            ends.iter().zip(&b.origin.indices).any(|(end, start)| start.distance_from(end).is_some_and(|gap| gap > 0))
        };
        !precedes(a, b) && !precedes(b, a)
    }

    /// The buffer, and all that it is known to point into.
    fn roots(&self, buffer: BufferId) -> Vec<BufferId> {
        let mut roots = vec![buffer];
        let mut visited = 0;
        while let Some(&next) = roots.get(visited) {
            if let BufferKind::Alias(targets) = &self.program[next].kind {
                let new: Vec<_> = targets.iter().filter(|target| !roots.contains(target)).copied().collect();
                roots.extend(new);
            }
            visited += 1;
        }
        roots
    }
}
