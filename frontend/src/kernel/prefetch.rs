//! Copies the box of an array that some inames sweep into a temporary, and redirects the reads.

use super::accesses::Access;
use super::bounds::{Bound, at_most, less};
use super::text::choices;
use super::{Action, Home, Iname, Instruction, Kernel, Names, Role, Tag, Variable};
use offlow_core::{Diagnostic, Expr, Fault, Name, Result};

/// One axis of the box.
struct Side {
    /// The array's index of its first element.
    start: Expr,
    extent: i64,
}

impl Kernel {
    /// The temporary is `ARRAY_fetch`. The threads of a block share it, and fill it together, unless each needs its own.
    /// `sweep` is text such as `i_inner, j_inner`.
    pub fn add_prefetch(&self, array: &str, sweep: &str) -> Result<Self> {
        let arrays = || self.variables.iter().filter(|(_, it)| it.role == Role::Array && !it.shape.is_empty());
        let Some((array, variable)) = arrays().find(|(name, _)| *name == array) else {
            let fault = Diagnostic::new(Fault::Option, format!("the kernel has no array `{array}`"));
            return Err(fault.help(choices("arrays", array, arrays().map(|(name, _)| name))));
        };
        let refusal =
            |why: &str| variable.span.fault(Fault::Option, format!("`{array}` cannot be prefetched, because {why}"));
        if self.instructions.iter().any(|instruction| instruction.written() == Some(array)) {
            return Err(refusal("the kernel writes it"));
        }
        let named = sweep.split(',').filter(|name| !name.trim().is_empty());
        let mut sweep = named.map(|name| self.iname(name)).collect::<Result<Names>>()?;
        let is_swept = |access: &Access| sweep.is_empty() || !self.inames_in(&access.subscripts).is_disjoint(&sweep);
        let reads = (0..self.instructions.len())
            .flat_map(|at| self.accesses(&self.instructions[at]).into_iter().map(move |it| (at, it)));
        let reads: Vec<_> = reads.filter(|(_, access)| access.variable == *array && is_swept(access)).collect();
        let reader =
            &self.instructions[reads.first().ok_or_else(|| refusal("none of its subscripts uses those inames"))?.0];

        let used = self.inames_in(reads.iter().flat_map(|(_, access)| &access.subscripts));
        let threads: Names =
            reader.inames.iter().filter(|it| matches!(self.inames[*it].tag, Tag::Thread(_))).cloned().collect();
        let is_shared = !threads.is_empty() && (!threads.is_disjoint(&sweep) || threads.is_disjoint(&used));
        sweep.extend(threads.iter().filter(|_| is_shared).cloned());
        let side = |axis| self.side(reads.iter().map(|(_, access): &(_, Access)| &access.subscripts[axis]), &sweep);
        let sides = (0..variable.shape.len()).map(side).collect::<Result<Vec<_>, _>>().map_err(refusal)?;

        let (mut kernel, name) = (self.edited(), self.fresh_name(&format!("{array}_fetch")));
        let wide = || sides.iter().enumerate().filter(|(_, side)| side.extent > 1);
        let element = |subscripts: Vec<Expr>| match subscripts.is_empty() {
            true => Expr::Name(name.clone()),
            false => Expr::Index(Box::new(Expr::Name(name.clone())), subscripts),
        };
        let (id, mut barriers) = (self.fresh_name(&format!("fetch_{array}")), Names::new());
        let ancestors = self.ancestors()?;
        for (at, access) in &reads {
            let old = Expr::Index(Box::new(Expr::Name(array.clone())), access.subscripts.clone());
            let new = element(
                wide()
                    .map(|(axis, side)| (access.subscripts[axis].clone() - side.start.clone()).simplified())
                    .collect(),
            );
            let redirect = &mut |part: &mut Expr| {
                if *part == old {
                    *part = new.clone()
                }
            };
            kernel.instructions[*at].exprs_mut().for_each(|expr| expr.rewrite(redirect));
            kernel.instructions[*at].dependencies.insert(id.clone());
            let earlier = ancestors[*at].iter().map(|&it| &self.instructions[it]);
            barriers.extend(earlier.filter(|it| it.action == Action::Barrier).map(|it| it.id.clone()));
        }

        let (mut source, mut dimensions): (Vec<_>, Vec<_>) =
            (sides.iter().map(|side| side.start.clone()).collect(), vec![]);
        for (axis, side) in wide() {
            let iname = kernel.add_iname(&format!("{array}_dim_{axis}"), side.extent, variable);
            source[axis] = (side.start.clone() + Expr::Name(iname.clone())).simplified();
            kernel.domain.extend([at_most(&0.into(), &source[axis]), less(&source[axis], &variable.shape[axis])]);
            dimensions.push((iname, side.extent));
        }
        let inside = |axis: usize| [at_most(&0.into(), &source[axis]), less(&source[axis], &variable.shape[axis])];
        let conditions = (0..sides.len()).filter(|&axis| sides[axis].extent == 1).flat_map(inside);
        let hardware = reader.inames.iter().filter(|iname| self.inames[*iname].tag.is_parallel());
        let inames = hardware
            .chain(&used)
            .filter(|iname| !sweep.contains(*iname))
            .chain(dimensions.iter().map(|(iname, _)| iname));
        kernel.instructions.push(Instruction {
            id,
            conditions: conditions
                .filter(|it| it.as_constant().is_none())
                .map(|it| super::bounds::condition(&it))
                .collect(),
            inames: inames.cloned().collect(),
            action: Action::Assign {
                target: element(dimensions.iter().map(|(iname, _)| Expr::Name(iname.clone())).collect()),
                value: Expr::Index(Box::new(Expr::Name(array.clone())), source),
            },
            dependencies: barriers,
            is_unique: false,
            is_atomic: false,
            span: reader.span.word(array),
        });
        let (role, shape) =
            (Role::Temporary(is_shared.then_some(Home::Block)), wide().map(|(_, side)| side.extent.into()).collect());
        kernel.variables.insert(name, Variable { role, shape, ..variable.clone() });
        if is_shared { kernel.share_out(dimensions, &threads, variable) } else { Ok(kernel) }
    }

    fn add_iname(&mut self, base: &str, extent: i64, array: &Variable) -> Name {
        let name = self.fresh_name(base);
        self.inames.insert(name.clone(), Iname::serial(&array.span));
        self.domain
            .extend([at_most(&0.into(), &Expr::Name(name.clone())), less(&Expr::Name(name.clone()), &extent.into())]);
        name
    }

    /// Lays the last instruction's loops over the threads, the last axis over `l.0` so that neighbours read neighbours.
    fn share_out(mut self, mut dimensions: Vec<(Name, i64)>, threads: &Names, array: &Variable) -> Result<Self> {
        let mut threads: Vec<_> = threads.iter().map(|iname| (self.inames[iname].tag, iname)).collect();
        threads.sort();
        for (tag, thread) in threads {
            let [first, last] = self.constant_range(thread).unwrap_or([0, 0]);
            let (iname, extent) = dimensions.pop().unwrap_or_else(|| {
                let idle = self.add_iname(&format!("{thread}_first"), 1, array);
                self.instructions.last_mut().into_iter().for_each(|fetch| _ = fetch.inames.insert(idle.clone()));
                (idle, 1)
            });
            match u32::try_from(last - first + 1) {
                Ok(count) if extent > count.into() => self = self.split_iname(&iname, count, Tag::Serial, tag)?,
                _ => self.inames[&iname].tag = tag,
            }
        }
        Ok(self)
    }

    /// The least box that holds these subscripts of one axis. Fails with the reason that there is none.
    fn side<'a>(&self, subscripts: impl Iterator<Item = &'a Expr>, sweep: &Names) -> Result<Side, &'static str> {
        let (mut fixed, mut least, mut most) = (None, i64::MAX, i64::MIN);
        for subscript in subscripts {
            if !self.is_index(subscript) {
                return Err("the data decides one of its subscripts");
            }
            let (mut rest, mut reach) = (Expr::Int(0), [0_i64; 2]);
            for (atoms, coefficient) in Bound::from(subscript).terms() {
                let mut ends = match atoms {
                    [] => [1, 1],
                    [Expr::Name(iname)] if sweep.contains(iname) => {
                        self.constant_range(iname).ok_or("a swept iname has no constant bounds")?
                    }
                    _ if !self.inames_in(atoms).is_disjoint(sweep) => {
                        return Err("a subscript is not linear in the swept inames");
                    }
                    _ => {
                        rest = rest + Expr::product(atoms.iter().cloned()) * coefficient.into();
                        continue;
                    }
                }
                .map(|end| end.saturating_mul(coefficient));
                ends.sort_unstable();
                reach = [0, 1].map(|end| reach[end].saturating_add(ends[end]));
            }
            if *fixed.get_or_insert(rest.simplified()) != rest.simplified() {
                return Err("its subscripts lie in different tiles");
            }
            (least, most) = (least.min(reach[0]), most.max(reach[1]));
        }
        let extent = most.saturating_sub(least).saturating_add(1);
        Ok(Side { start: (fixed.unwrap_or(Expr::Int(0)) + least.into()).simplified(), extent })
    }
}
