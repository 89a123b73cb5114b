//! Gives containers their memory: arguments, constants, transients and aliases.

use super::Preparer;
use super::expression::Rules;
use super::names::{Data, Meaning};
use super::value::Packing;
use crate::interpret::memory::Dimension;
use crate::interpret::program::{Allocation, Element, Origin, Shape, Step, WindowId};
use crate::{Arguments, Layout};
use offlow_core::allocation::Home;
use offlow_core::data::{Constant, Ownership};
use offlow_core::{Container, ContainerKind, Expr, Name, Result, Subset};
use std::rc::Rc;

impl<'a> Preparer<'a> {
    pub(super) fn declare(&mut self, name: &str, container: &'a Container) -> Meaning<'a> {
        let ContainerKind::Structure { members, .. } = &container.kind else {
            return Meaning::Data(Data { name: name.into(), window: self.machine.memory.add_window(), container });
        };
        let members =
            members.iter().map(|(member, inner)| (member.clone(), self.declare(&format!("{name}.{member}"), inner)));
        Meaning::Structure(Rc::new(members.collect()))
    }

    pub(super) fn install_argument(
        &mut self,
        name: &Name,
        container: &Container,
        arguments: &Arguments,
        outputs: &mut Vec<(Name, WindowId)>,
    ) -> Result<()> {
        for data in self.names.container(name)?.leaves() {
            let Some(array) = arguments.get(&data.name) else { continue };
            let offset = |offset: &Expr| offset.evaluate(&|name| arguments.symbols().get(name).copied()).unwrap_or(0);
            let dimensions =
                dimensions(array.layout(), array.dtype().bytes(), data.container.offset.iter().map(offset));
            self.machine.memory.install(data.window, dimensions, array.bytes().to_vec());
            if container.kind != ContainerKind::Scalar {
                outputs.push((data.name, data.window));
            }
        }
        Ok(())
    }

    /// `None` for a constant that is not made of numbers.
    pub(super) fn constant(&mut self, name: &Name, constant: &'a Constant) -> Result<Option<Meaning<'a>>> {
        let Constant { container, values } = constant;
        let Some(ty) = container.dtype.scalar() else { return Ok(None) };
        let mut bytes = vec![0; values.len() * ty.bytes()];
        for (value, element) in values.iter().zip(bytes.chunks_exact_mut(ty.bytes())) {
            let term = self.value(value, Rules::Code)?.number()?.to(ty);
            let Ok(number) = self.machine.evaluate(&term) else { return Ok(None) };
            number.store(ty, element);
        }
        let extent = |extent: &Expr| extent.as_int().map_or(values.len(), |extent| extent as usize);
        let layout = Layout::row_major(&container.shape.iter().map(extent).collect::<Vec<_>>());
        let offsets = container.offset.iter().map(|offset| offset.as_int().unwrap_or(0));
        let window = self.machine.memory.add_window();
        self.machine.memory.install(window, dimensions(&layout, ty.bytes(), offsets), bytes);
        Ok(Some(Meaning::Data(Data { name: name.clone(), window, container })))
    }

    /// `None` for all but the transients that need memory. A structure's members may be used under their own names,
    /// so it lasts as long as its graph.
    pub(super) fn home(&self, name: &Name) -> Option<Home> {
        let container = self.sdfg.containers.get(name).filter(|container| container.transient)?;
        match container.kind {
            ContainerKind::Structure { ownership: Ownership::Owned, .. } => Some(Home::Graph),
            _ => self.allocations.get(name).map(|allocation| allocation.home),
        }
    }

    pub(super) fn allocate_for_graph(&mut self, steps: &mut Vec<Step>) -> Result<()> {
        let assigned = self.sdfg.assigned_symbols();
        for name in self.sdfg.containers.keys() {
            let Some(home @ (Home::Graph | Home::Call | Home::Persistent)) = self.home(name) else { continue };
            let leaves = self.names.container(name)?.leaves();
            if home == Home::Graph {
                steps.extend(leaves.iter().map(|data| Step::Release(data.window)));
            }
            let mut sizes = leaves.iter().flat_map(|data| data.container.exprs()).flat_map(Expr::names);
            if sizes.any(|size| assigned.contains(size) || self.sdfg.containers.get(size).is_some_and(|c| c.transient))
            {
                self.late.insert(name.clone());
            } else {
                self.allocate(name, true, steps)?;
            }
        }
        Ok(())
    }

    /// With `keep`, a container that has memory keeps its values.
    pub(super) fn allocate(&mut self, name: &Name, keep: bool, steps: &mut Vec<Step>) -> Result<()> {
        let zeroed = self.allocations.get(name).is_some_and(|allocation| allocation.zeroed);
        for Data { window, container, .. } in self.names.container(name)?.leaves() {
            if container.ownership() == Ownership::Owned && Packing::of(&container.dtype).is_ok() {
                let (shape, total_size) = (self.shape(container)?, self.index(&container.total_size)?);
                let allocation =
                    Allocation { window, shape, total_size, start_offset: container.start_offset, zeroed, keep };
                let steps_within = vec![Step::Allocate(Box::new(allocation))];
                steps.push(Step::Within { label: name.clone(), guid: Name::default(), steps: steps_within });
            }
        }
        Ok(())
    }

    pub(super) fn shape(&mut self, container: &Container) -> Result<Shape> {
        let mut dimensions = vec![];
        for ((extent, stride), offset) in container.shape.iter().zip(&container.strides).zip(&container.offset) {
            dimensions.push([self.index(extent)?, self.index(stride)?, self.index(offset)?]);
        }
        Ok(Shape { dimensions, element_bytes: Packing::of(&container.dtype).map_or(1, |packing| packing.bytes) })
    }

    /// The first element of a region, or of the whole container, as something to point at.
    pub(super) fn first_element(&mut self, data: &Data<'a>, region: Option<&Subset>) -> Result<Element> {
        let region = region.filter(|region| region.rank() == data.container.rank());
        let starts = region.into_iter().flat_map(|region| &region.0).map(|range| self.index(&range.start));
        let origin = Origin { data: data.name.clone(), subset: None, allow_oob: true };
        Ok(Element { window: data.window, indices: starts.collect::<Result<_>>()?, bytes: 0, origin })
    }

    pub(super) fn point(&mut self, alias: &Data<'a>, at: Element) -> Result<Step> {
        Ok(Step::Point(alias.window, Box::new((at, self.shape(alias.container)?))))
    }
}

/// One dimension for each offset. A single value has no layout of its own, and a vector's lanes are left out.
fn dimensions(layout: &Layout, element_bytes: usize, offsets: impl Iterator<Item = i64>) -> Vec<Dimension> {
    let axes = layout.shape.iter().zip(&layout.strides).chain(std::iter::repeat((&1, &1)));
    let dimension = |((&extent, &stride), offset): ((&usize, &usize), i64)| Dimension {
        extent: extent as i64,
        stride: (stride * element_bytes) as i64,
        offset,
    };
    axes.zip(offsets).map(dimension).collect()
}
