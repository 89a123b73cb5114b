//! Every conversion in the loop form is explicit, so the types on both sides of anything must agree.

use super::Broken;
use crate::ir::{Combine, Element, Expr, Program, Stmt, Target, Type, UnaryOp, Wide};

/// No processor moves more in one instruction.
const WIDEST_BYTES: usize = 16;

pub fn check(program: &Program, body: &[Stmt]) -> Broken {
    body.iter().try_for_each(|stmt| {
        statement(program, stmt).map_err(|fault| format!("{fault}, in `{}`", program.first_line(stmt)))?;
        stmt.bodies().into_iter().try_for_each(|inner| check(program, inner))
    })
}

fn statement(program: &Program, stmt: &Stmt) -> Broken {
    stmt.exprs().into_iter().try_for_each(|expr| expression(program, expr))?;
    let mut bounds = stmt.axes().iter().flat_map(|axis| [axis.var.ty, axis.start.ty(), axis.end.ty()]);
    bounds.try_for_each(|ty| expect("a bound", ty, Type::INDEX))?;
    match stmt {
        Stmt::Assign(to, value) => assignment(program, to, value),
        Stmt::Update(update) => {
            if let Combine::Custom(result) = &update.combine {
                assignment(program, &update.to, result)?;
            }
            assignment(program, &update.to, &update.value)
        }
        Stmt::Collective(collective) => assignment(program, &Target::Var(collective.to), &collective.value),
        Stmt::If(condition, ..) | Stmt::While(condition, _) => expect("a condition", condition.ty(), Type::BOOL),
        Stmt::Transfer(from, to) => expect("what is copied", from.origin.buffer.ty, to.origin.buffer.ty),
        Stmt::Wide(wide) => vector(program, wide),
        _ => Ok(()),
    }
}

fn assignment(program: &Program, to: &Target, value: &Expr) -> Broken {
    let to = to.value();
    expression(program, &to)?;
    expect("the value", value.ty(), to.ty())
}

fn vector(program: &Program, wide: &Wide) -> Broken {
    subscripts(program, &wide.first)?;
    wide.values.iter().try_for_each(|var| expect("a lane", var.ty, wide.first.buffer.ty))?;
    let bytes = wide.bytes();
    if !bytes.is_power_of_two() || bytes > WIDEST_BYTES || !program.is_aligned(&wide.first, bytes) {
        return Err(format!("a vector of {bytes} bytes is not known to be aligned"));
    }
    Ok(())
}

fn expression(program: &Program, expr: &Expr) -> Broken {
    expr.children().into_iter().try_for_each(|child| expression(program, child))?;
    match expr {
        Expr::Load(element) | Expr::Address(element) => subscripts(program, element),
        Expr::Unary(UnaryOp::Not, operand) => expect("what is negated", operand.ty(), Type::BOOL),
        Expr::Binary(_, a, b) => expect("the second operand", b.ty(), a.ty()),
        Expr::Select(condition, a, b) => {
            expect("a condition", condition.ty(), Type::BOOL)?;
            expect("the second choice", b.ty(), a.ty())
        }
        _ => Ok(()),
    }
}

fn subscripts(program: &Program, element: &Element) -> Broken {
    let buffer = &program[element.buffer];
    if element.indices.len() != buffer.shape.len() {
        return Err(format!("`{}` has {} dimensions", buffer.name, buffer.shape.len()));
    }
    element.indices.iter().try_for_each(|index| expect("a subscript", index.ty(), Type::INDEX))
}

fn expect(what: &str, found: Type, wanted: Type) -> Broken {
    let name = |ty: Type| ty.scalar().map_or("a named type".into(), |ty| ty.to_string());
    if found == wanted {
        Ok(())
    } else {
        Err(format!("{what} has the wrong type: {} for {}", name(found), name(wanted)))
    }
}
