//! Resolves a graph's names and types into a [`Program`].

mod containers;
mod control;
mod copies;
mod cpp;
mod dataflow;
mod expression;
mod library;
mod names;
mod tasklet;
mod value;

use super::machine::Machine;
use super::program::{Captured, Form, Program, Step, Term};
use crate::Arguments;
use names::{Meaning, Names};
use offlow_core::allocation::Allocations;
use offlow_core::{Name, Result, Scalar, Sdfg};
use std::collections::BTreeSet;

/// Prepares one graph. A nested graph has a preparer of its own.
struct Preparer<'a> {
    sdfg: &'a Sdfg,
    machine: &'a mut Machine,
    names: Names<'a>,
    /// Those of the graphs around this one too.
    constants: Vec<(Name, Meaning<'a>)>,
    snippets: Snippets,
    /// The names that stand for variables of the graph's own C++.
    imported: BTreeSet<Name>,
    allocations: Allocations,
    /// Transients that outlive a state, but whose size is known only when a state that uses them starts.
    late: BTreeSet<Name>,
}

/// The init and exit code of a graph, of its tasklets and of the graphs inside it.
#[derive(Default)]
struct Snippets {
    init: Vec<Step>,
    exit: Vec<Step>,
}

/// Also puts the arguments into the machine.
pub fn program(sdfg: &Sdfg, arguments: &Arguments, machine: &mut Machine) -> Result<Program> {
    let mut preparer = Preparer::new(sdfg, machine, vec![])?;
    let mut outputs = vec![];
    for (name, container) in sdfg.containers.iter().filter(|(_, container)| !container.transient) {
        preparer.install_argument(name, container, arguments, &mut outputs)?;
    }
    let mut steps = vec![];
    for name in sdfg.free_symbols() {
        let Some(array) = arguments.get(&name) else {
            preparer.import(&name, &mut steps)?;
            continue;
        };
        let Some(number) = array.only_value() else { continue };
        preparer.set_symbol(&name, Term { ty: array.dtype(), form: Form::Constant(number) }.into(), &mut steps)?;
    }
    let body = preparer.body()?;
    let Snippets { init, exit } = preparer.snippets;
    steps.extend(init.into_iter().chain([body]));
    Ok(Program { steps, exit, outputs })
}

impl<'a> Preparer<'a> {
    fn new(sdfg: &'a Sdfg, machine: &'a mut Machine, constants: Vec<(Name, Meaning<'a>)>) -> Result<Self> {
        let (names, allocations, late) = (Names::default(), Allocations::of(sdfg), BTreeSet::new());
        let (snippets, imported) = Default::default();
        let mut preparer = Self { sdfg, machine, names, constants, snippets, imported, allocations, late };
        for (name, dtype) in sdfg.symbol_types() {
            // As in compiled code.
            let dtype = if dtype.scalar().is_some_and(Scalar::is_signed_integer) { Scalar::I64.into() } else { dtype };
            // A symbol of a type that cannot be computed with is a fault only where it is used.
            if let Ok(variable) = preparer.variable(&name, &dtype) {
                preparer.names.define(&name, Meaning::Variable(variable));
            }
        }
        for (name, meaning) in &preparer.constants {
            preparer.names.define(name, meaning.clone());
        }
        for (name, container) in &sdfg.containers {
            let meaning = preparer.declare(name, container);
            preparer.names.define(name, meaning);
        }
        for (name, constant) in &sdfg.constants {
            if let Some(meaning) = preparer.constant(name, constant)? {
                preparer.names.define(name, meaning.clone());
                preparer.constants.push((name.clone(), meaning));
            }
        }
        Ok(preparer)
    }

    fn body(&mut self) -> Result<Step> {
        let mut steps = vec![];
        self.graph_snippets()?;
        self.allocate_for_graph(&mut steps)?;
        steps.push(self.region(&self.sdfg.body)?);
        Ok(Step::Graph(steps))
    }

    /// The step that keeps the watched values, if this is the element to keep them at.
    fn capture(&mut self, guid: &Name) -> Result<Option<Step>> {
        let Some(watch) = self.machine.watch.as_ref().filter(|watch| watch.guid == *guid) else { return Ok(None) };
        let mut values = vec![];
        for name in watch.names.clone() {
            let (dtype, captured) = match self.names.get(&name).cloned() {
                Some(Meaning::Data(data)) => (data.container.dtype.clone(), Captured::Array(self.slice(&data, None)?)),
                Some(Meaning::Variable(value)) => (value.dtype.clone(), Captured::Value(value.number()?)),
                _ => continue,
            };
            values.extend(dtype.scalar().map(|ty| (name, ty, captured)));
        }
        Ok(Some(Step::Capture(values)))
    }

    /// Names that `work` defines are forgotten afterwards.
    fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mark = self.names.mark();
        let result = work(self);
        self.names.restore(mark);
        result
    }

    /// Faults in preparing or in running the steps that `fill` adds are placed within this element.
    fn within(
        &mut self,
        label: &str,
        guid: &Name,
        fill: impl FnOnce(&mut Self, &mut Vec<Step>) -> Result<()>,
    ) -> Result<Step> {
        let mut steps = vec![];
        steps.extend(self.capture(guid)?);
        fill(self, &mut steps).map_err(|fault| fault.within(label, guid))?;
        Ok(Step::Within { label: label.into(), guid: guid.clone(), steps })
    }
}
