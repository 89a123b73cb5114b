//! Wraps each piece of the graph's own C++ in a function. What it does through a pointer is not checked.

use super::Preparer;
use super::names::Meaning;
use super::value::{Packing, Value};
use crate::interpret::program::Foreign;
use crate::interpret::program::{Element, Origin, Step};
use offlow_core::expr::cpp_text;
use offlow_core::graph::{Snippets, Tasklet};
use offlow_core::{ContainerKind, DataType, Name, Result};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::rc::Rc;

/// When a piece of C++ runs, which decides what it can name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage<'a> {
    /// Before all else, with the arguments.
    Init,
    /// With these connectors.
    Tasklet(&'a [Name]),
    /// After all else, when the arguments are gone.
    Exit,
}

impl Preparer<'_> {
    /// As for the CPU, the code for DaCe's target `cuda` is left out.
    pub(super) fn graph_snippets(&mut self) -> Result<()> {
        let Snippets { global, init, exit } = &self.sdfg.snippets;
        let [global, init, exit] = [global, init, exit].map(|by_target| {
            by_target.iter().filter(|(target, _)| *target != "cuda").map(|(_, code)| code.as_str()).collect::<Vec<_>>()
        });
        global.into_iter().for_each(|code| self.machine.foreign.add_to_file_scope(code));
        self.init_and_exit(&init.join("\n"), &exit.join("\n"))
    }

    pub(super) fn tasklet_snippets(&mut self, tasklet: &Tasklet) -> Result<()> {
        self.machine.foreign.add_to_file_scope(&tasklet.code_global);
        self.machine.foreign.state_fields.extend(tasklet.state_fields.iter().cloned());
        self.init_and_exit(&tasklet.code_init, &tasklet.code_exit)
    }

    fn init_and_exit(&mut self, init: &str, exit: &str) -> Result<()> {
        let mut snippets = std::mem::take(&mut self.snippets);
        for (code, stage, steps) in [(init, Stage::Init, &mut snippets.init), (exit, Stage::Exit, &mut snippets.exit)] {
            if !code.trim().is_empty() {
                self.cpp(code, stage, steps)?;
            }
        }
        self.snippets = snippets;
        Ok(())
    }

    /// Lets the graph read a variable that its C++ defines, if this is one. As in a compiled program, it reads a `float64`.
    pub(super) fn import(&mut self, name: &Name, steps: &mut Vec<Step>) -> Result<()> {
        if !self.sdfg.is_defined_in_cpp(name) {
            return Ok(());
        }
        let dtype = offlow_core::Scalar::F64.into();
        let cell = Rc::new(self.cell(name, &dtype)?);
        self.names.define(name, Meaning::Variable(Value::stored(&cell, &dtype)?));
        self.imported.insert(name.clone());
        let function = self.machine.foreign.add_function(&format!("*(double*)offlow_addresses[0] = {name};\n"));
        let reading = Foreign { function, operands: vec![cell] };
        self.machine.imports.push(reading.clone());
        steps.push(Step::Foreign(Box::new(reading)));
        Ok(())
    }

    pub(super) fn cpp(&mut self, text: &str, stage: Stage<'_>, steps: &mut Vec<Step>) -> Result<()> {
        let (mut operands, mut declarations, mut results) = (vec![], String::new(), vec![]);
        let is_connector = |name: &str| matches!(stage, Stage::Tasklet(all) if all.iter().any(|own| own == name));
        for name in cpp_text::identifiers(text).collect::<BTreeSet<_>>() {
            let is_constant = self.constants.iter().any(|(constant, _)| constant == name);
            let (element, dtype, is_pointer) = match self.names.get(name).cloned() {
                _ if self.imported.contains(name) && !is_connector(name) => continue,
                Some(Meaning::Variable(variable)) => {
                    let cell = Rc::new(self.cell(name, &variable.dtype)?);
                    let stored = Value::stored(&cell, &variable.dtype)?;
                    // The text may only happen to use the name of a symbol that has no value yet.
                    steps.extend(stored.try_assign(variable.clone())?);
                    if is_connector(name) {
                        results.push((variable.clone(), stored));
                    }
                    (cell, variable.dtype, false)
                }
                Some(Meaning::Port(port)) => (port.element(vec![])?.into(), port.dtype.clone(), true),
                Some(Meaning::Data(data)) if is_constant || (!data.container.transient && stage != Stage::Exit) => (
                    data.element(vec![])?.into(),
                    data.container.dtype.clone(),
                    data.container.kind != ContainerKind::Scalar,
                ),
                _ => continue,
            };
            let (ty, address) = (spelling(&dtype), format!("offlow_addresses[{}]", operands.len()));
            let _ = match is_pointer {
                true => writeln!(declarations, "auto* {name} = ({ty}*){address};"),
                false => writeln!(declarations, "auto& {name} = *({ty}*){address};"),
            };
            operands.push(element);
        }
        let function = self.machine.foreign.add_function(&format!("{declarations}{{\n{text}\n;}}\n"));
        steps.push(Step::Foreign(Box::new(Foreign { function, operands })));
        results.into_iter().try_for_each(|(variable, stored)| self.assign(&variable, stored, steps))
    }

    /// Memory for one value.
    fn cell(&mut self, name: &str, dtype: &DataType) -> Result<Element> {
        let (window, bytes) = (self.machine.memory.add_window(), Packing::of(dtype)?.bytes);
        self.machine.memory.install(window, vec![], vec![0; bytes]);
        Ok(Element {
            window,
            indices: vec![],
            bytes,
            origin: Origin { data: name.into(), subset: None, allow_oob: false },
        })
    }
}

fn spelling(dtype: &DataType) -> String {
    match dtype {
        DataType::Scalar(offlow_core::Scalar::Bool) => "bool".into(),
        DataType::Scalar(ty) => format!("dace::{ty}"),
        DataType::Vector(ty, lanes) => format!("dace::vec<{}, {lanes}>", spelling(&(*ty).into())),
        other => other.to_string(),
    }
}
