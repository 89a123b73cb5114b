//! Tells placement what would become of a sequential loop on each side, before the graph has been placed.

use super::{Place, Search};
use crate::analysis::{Clock, Effects, Memory, Scope, Uses, transfer_microseconds};
use crate::ir::{Parameter, Program, Side, Stmt};
use crate::{LowerOptions, OptimizeOptions, lower, run_steps};
use offlow_core::{Name, Sdfg};
use std::collections::BTreeMap;
use std::slice::from_ref;

/// What an unknown size is taken to be. A short loop on the wrong side loses little, and a long one without bound.
const CAUTIOUS_SIZE: f64 = 65_536.0;

/// All in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forecast {
    /// On one core.
    pub host: f64,
    pub device: f64,
    /// Of bringing its arrays to the host, and back again those that it writes.
    pub copies: f64,
    /// Whether the device would share it among threads, if it were long.
    pub is_parallel: bool,
}

pub struct Forecaster {
    program: Program,
    /// Expects the sizes that are known.
    sizes: Scope,
    strict_fp: bool,
}

impl Forecaster {
    /// `None` for a graph that cannot be lowered, which compiling it will report.
    pub fn of(sdfg: &Sdfg, sizes: &BTreeMap<Name, i64>, strict_fp: bool) -> Option<Self> {
        let mut program = lower(sdfg, &LowerOptions { host_only: true, ..LowerOptions::default() }).ok()?;
        let options = OptimizeOptions { strict_fp, ..OptimizeOptions::default() };
        run_steps(&mut program, crate::passes::TIDY_UP, &options, &mut |_, _| Ok(())).ok()?;
        let expect = |scope: Scope, parameter: &Parameter| match *parameter {
            Parameter::Value { var, .. } if let Some(size) = sizes.get(program.var_name(var)) => {
                scope.expecting([var], *size)
            }
            _ => scope,
        };
        let sizes = program.parameters.iter().fold(Scope::guessing(CAUTIOUS_SIZE), expect);
        Some(Self { program, sizes, strict_fp })
    }

    /// For one run of each of the outermost loops that have one of these labels and guids, all together.
    pub fn forecast(&mut self, is_wanted: &dyn Fn(&Name, &Name) -> bool) -> Option<Forecast> {
        let (body, mut found) = (std::mem::take(&mut self.program.body), vec![]);
        find(&self.program, &Place::default(), &body, is_wanted, &mut found);
        let each: Vec<_> = found.into_iter().map(|(at, stmt)| self.of_loop(&body, at, stmt)).collect();
        self.program.body = body;
        each.into_iter().reduce(|a, b| Forecast {
            host: a.host + b.host,
            device: a.device + b.device,
            copies: a.copies.max(b.copies),
            is_parallel: a.is_parallel || b.is_parallel,
        })
    }

    fn of_loop(&mut self, body: &[Stmt], at: Place, stmt: &Stmt) -> Forecast {
        let unsized_place = Place { side: Side::Device, in_map: true, ..at };
        let axes: Vec<_> = unsized_place.scope.axes().cloned().collect();
        let at = Place { scope: self.sizes.about(&axes), ..unsized_place.clone() };
        let uses = Uses::of(&self.program, body);
        let mut search = Search { program: &mut self.program, uses, strict_fp: self.strict_fp, is_forced: false };
        let version = search.statement(&at, stmt.clone());
        let is_parallel = version.is_changed() || search.statement(&unsized_place, stmt.clone()).is_changed();
        let device = search.time(&at, &version.code);

        let (program, effects) = (&self.program, Effects::of_one(&self.program, stmt));
        let copy = |memory: &Memory| match memory {
            Memory::Buffer(buffer)
                if !program[*buffer].shape.is_empty() && !stmt.any(&|inner| inner.declared() == Some(*buffer)) =>
            {
                let elements: f64 = program[*buffer].shape.iter().map(|extent| at.scope.guess(extent)).product();
                transfer_microseconds(elements * buffer.ty.bytes() as f64)
            }
            _ => 0.0,
        };
        let copies = effects.reads.union(&effects.writes).chain(&effects.writes).map(copy).sum();
        let host = Clock { program, side: Side::Host, threads: 1.0 }.microseconds(&at.scope, from_ref(stmt));
        Forecast { host, device, copies, is_parallel }
    }
}

fn find<'a>(
    program: &Program,
    at: &Place,
    list: &'a [Stmt],
    is_wanted: &dyn Fn(&Name, &Name) -> bool,
    found: &mut Vec<(Place, &'a Stmt)>,
) {
    let is_match = |stmt: &Stmt| matches!(stmt, Stmt::For(repeated) if repeated.origin.elements.iter().any(|(label, guid)| is_wanted(label, guid)));
    let Some(first) = list.iter().position(|stmt| stmt.any(&is_match)) else { return };
    let mut here = at.clone();
    for stmt in list[first..].iter().rev() {
        if is_match(stmt) {
            found.push((here.clone(), stmt));
        } else if !matches!(stmt, Stmt::Map(_)) && stmt.any(&is_match) {
            let inner = here.inside(program, stmt);
            stmt.bodies().into_iter().for_each(|body| find(program, &inner, body, is_wanted, found));
        }
        here.live.step_back(program, stmt, &at.live);
    }
}
