//! The graph's init and exit code, and the fields that it knows as `__state`. They belong to one state of the program.

use offlow_core::Result;
use offlow_loops::cpp::{Printer, Sequential};
use offlow_loops::ir::Program;

/// Only a graph with C++ of its own has any.
fn is_needed(program: &Program) -> bool {
    !program.host_code.is_empty()
}

/// Prints the function that ends a state.
pub fn define_finish(printer: &mut Printer<'_>) -> Result<()> {
    let program = printer.program;
    if is_needed(program) {
        printer.open("static void offlow_finish(void* offlow_own)");
        printer.line("offlow_fields* __state = (offlow_fields*)offlow_own;");
        printer.body(&program.exit, &mut Sequential)?;
        printer.line("delete __state;");
        printer.close();
        printer.line("");
    }
    Ok(())
}

/// Prints the statements that find the state's fields, or at the first call make them.
pub fn start(printer: &mut Printer<'_>) -> Result<()> {
    let program = printer.program;
    if is_needed(program) {
        printer.line("offlow_fields* __state = (offlow_fields*)offlow_rt->state->fields;");
        printer.open("if (!__state)");
        printer.line("__state = new offlow_fields();");
        printer.line("*offlow_rt->state = {__state, offlow_finish};");
        printer.body(&program.init, &mut Sequential)?;
        printer.close();
    }
    Ok(())
}
