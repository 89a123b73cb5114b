//! Wraps the text of a C++ tasklet in a function. What it does through a pointer is not checked.

use super::Preparer;
use super::names::Meaning;
use super::value::{Packing, Value};
use crate::interpret::program::Foreign;
use crate::interpret::program::{Element, Origin, Step};
use offlow_core::expr::cpp_text;
use offlow_core::graph::Tasklet;
use offlow_core::{ContainerKind, DataType, Name, Result};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::rc::Rc;

impl Preparer<'_> {
    pub(super) fn cpp_tasklet(
        &mut self,
        tasklet: &Tasklet,
        text: &str,
        connectors: &[Name],
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        let (mut operands, mut declarations, mut results) = (vec![], String::new(), vec![]);
        let names: BTreeSet<_> = cpp_text::identifiers(text).chain(cpp_text::identifiers(&tasklet.code_init)).collect();
        for name in names {
            let (element, dtype, is_pointer) = match self.names.get(name).cloned() {
                Some(Meaning::Variable(variable)) => {
                    let cell = Rc::new(self.cell(name, &variable.dtype)?);
                    let stored = Value::stored(&cell, &variable.dtype)?;
                    // The text may only happen to use the name of a symbol that has no value yet.
                    steps.extend(stored.try_assign(variable.clone())?);
                    if connectors.iter().any(|connector| connector == name) {
                        results.push((variable.clone(), stored));
                    }
                    (cell, variable.dtype, false)
                }
                Some(Meaning::Port(port)) => (port.element(vec![])?.into(), port.dtype.clone(), true),
                Some(Meaning::Data(data)) if !data.container.transient || self.sdfg.constants.contains_key(name) => (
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
        let Tasklet { code_global, code_init, state_fields, .. } = tasklet;
        let source = format!(
            "{}\n{code_global}\n\
             static struct {{\n{}\n}} offlow_state, *__state = &offlow_state;\n\
             extern \"C\" void offlow_tasklet(void** offlow_addresses) {{\n{declarations}\
             static bool offlow_started = [&] {{\n{code_init}\n;return true; }}();\n{{\n{text}\n;}}\n}}\n",
            self.global_code,
            state_fields.join("\n"),
        );
        steps.push(Step::Foreign(Box::new(Foreign::new(source, operands))));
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
