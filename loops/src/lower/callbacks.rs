//! Calls of the caller's functions. Each is a statement on the host, which first waits for the device.

use super::Lowerer;
use super::frame::Named;
use crate::ir::{Binding, Expr, Origin, Raw, Side};
use offlow_core::expr::{BinaryOp, Statement};
use offlow_core::types::CallbackParameter;
use offlow_core::{DataType, Diagnostic, Expr as Source, Name, Result};
use std::borrow::Cow;

fn calls_back(expr: &Source) -> bool {
    let mut found = false;
    expr.walk(&mut |part| found |= part.as_callback().is_some());
    found
}

impl Lowerer<'_> {
    /// Makes the calls with which a statement begins, and gives it with their results in their places.
    pub(super) fn after_callbacks<'s>(&mut self, statement: &'s Statement) -> Result<Cow<'s, Statement>> {
        let (Statement::Assign { value: first, .. }
        | Statement::If { condition: first, .. }
        | Statement::Evaluate(first)) = statement
        else {
            return Ok(Cow::Borrowed(statement));
        };
        if !calls_back(first) {
            return Ok(Cow::Borrowed(statement));
        }
        let mut statement = statement.clone();
        if let Statement::Assign { value: first, .. }
        | Statement::If { condition: first, .. }
        | Statement::Evaluate(first) = &mut statement
        {
            self.make_calls(first)?;
        }
        Ok(Cow::Owned(statement))
    }

    /// Leaves those that hang on a condition, to be refused.
    fn make_calls(&mut self, expr: &mut Source) -> Result<()> {
        let is_lazy = matches!(expr, Source::Select(..) | Source::Binary(BinaryOp::And | BinaryOp::Or, ..));
        let certain = expr.children_mut().into_iter().take(if is_lazy { 1 } else { usize::MAX });
        certain.into_iter().try_for_each(|part| self.make_calls(part))?;
        if let Some((callee, arguments)) = expr.as_callback() {
            *expr = self.call_back(callee, arguments)?;
        }
        Ok(())
    }

    /// Gives a name for the result, or `None`.
    fn call_back(&mut self, callee: &Source, arguments: &[Source]) -> Result<Source> {
        let function = self.value(callee)?;
        let DataType::Callback(callback) = self.dtype(function.ty()) else {
            return Err(Diagnostic::invalid(format!("`{callee}` is called, but is no callback")));
        };
        if self.side == Side::Device {
            return Err(Diagnostic::unsupported(format!("the callback `{callee}` is called inside a kernel")));
        } else if callback.parameters.len() != arguments.len() {
            let (taken, given) = (callback.parameters.len(), arguments.len());
            return Err(Diagnostic::invalid(format!(
                "the callback `{callee}` takes {taken} arguments, but is given {given}"
            )));
        }
        let (mut bindings, mut passed) = (vec![(Raw::CALLEE.into(), Binding::Value(function))], vec![]);
        for (argument, parameter) in arguments.iter().zip(&callback.parameters) {
            let name = self.foreign_argument(argument, &mut bindings)?;
            let binding = bindings.last().filter(|(own, _)| *own == name).map(|(_, binding)| binding);
            passed.push(match (parameter, binding) {
                (CallbackParameter::Array(side), Some(Binding::Pointer { at, .. })) => {
                    if self.program[at.buffer].side != *side {
                        let message =
                            format!("the callback `{callee}` takes `{argument}` on the {side}, where it is not");
                        return Err(Diagnostic::unsupported(message));
                    }
                    name
                }
                (CallbackParameter::Array(_), Some(Binding::Variable(_))) => format!("&{name}"),
                (CallbackParameter::Value(dtype), Some(Binding::Pointer { .. }))
                    if !matches!(dtype, DataType::Pointer(_)) =>
                {
                    format!("*{name}")
                }
                _ => name,
            });
        }
        let (mut code, mut value) = (format!("{}({});", Raw::CALLEE, passed.join(", ")), Source::None);
        if let Some(dtype) = &callback.result {
            let ty = self.ty(dtype)?;
            let var = self.hold("result", self.zero(ty));
            let name = Name::from(format!("{var:?}"));
            self.frame.bind(&name, Named::Value(Expr::Var(var)));
            bindings.push(("result".into(), Binding::Variable(var)));
            (code, value) = (format!("result = {code}"), Source::Name(name));
        }
        let raw = self.raw(&self.after_the_device(code), bindings, true, Origin::default(), Side::Host);
        self.emit(raw);
        Ok(value)
    }
}
