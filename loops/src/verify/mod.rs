//! Checks the rules of the loop form, so that a broken program is blamed on the pass that broke it.
//!
//! - Operands, assignments, subscripts and conditions have the types that they must.
//! - A variable is read only where an assignment can reach, and never outside the loop or the map that owns it.
//! - A temporary is used only while its declaration is in scope, so that of a map's iteration cannot escape.
//! - A jump has a target, and leaves no map.
//! - A barrier or a collective is reached by all the threads that it waits for.

mod scopes;
mod types;
mod uniformity;

use crate::analysis::unset_variables;
use crate::cpp::Local;
use crate::ir::{Parameter, Program, Stmt};
use offlow_core::{Diagnostic, Fault, Result};

/// What is wrong, for the developers of offlow.
type Broken = std::result::Result<(), String>;

/// `pass` is the last that edited the program.
pub fn verify(program: &Program, pass: &str) -> Result<()> {
    let given = program.parameters.iter().filter_map(|parameter| match *parameter {
        Parameter::Value { var, .. } => Some(Local::Var(var)),
        _ => None,
    });
    blame(pass, function(program, &program.body, &given.collect::<Vec<_>>(), None))
}

/// For the body of a kernel with these parameters and so many threads in a block.
pub fn verify_kernel(program: &Program, body: &[Stmt], parameters: &[Local], threads: u32, pass: &str) -> Result<()> {
    blame(pass, function(program, body, parameters, Some(threads)))
}

fn function(program: &Program, body: &[Stmt], given: &[Local], threads: Option<u32>) -> Broken {
    types::check(program, body)?;
    scopes::check(program, body, given)?;
    let given = given.iter().filter_map(|local| if let Local::Var(var) = local { Some(*var) } else { None });
    if let Some(var) = unset_variables(program, body, given).into_iter().find(|var| !program.may_be_unset(*var)) {
        return Err(format!("`{}` is used before it is defined", program.var_name(var)));
    }
    uniformity::check(program, body, threads)
}

fn blame(pass: &str, outcome: Broken) -> Result<()> {
    outcome
        .map_err(|fault| Diagnostic::new(Fault::Internal, format!("the loop pass `{pass}` broke the program: {fault}")))
}
