//! Writes the body of a map without branches, and with one assignment to each variable.
//!
//! ```text
//! if wet[i]: u[i] = x[i]    =>    taken = wet[i]
//!                                 u[i] = taken ? x[i] : u[i]
//! ```
//!
//! What a branch read is then read whether it is taken or not, so the result is only fit to be evaluated with clamps.

use crate::ir::{Combine, Expr, Program, Stmt, Target, UnaryOp, Update, Var};
use std::collections::HashMap;

pub fn straightened(program: &mut Program, body: &[Stmt]) -> Option<Vec<Stmt>> {
    let mut writer = Writer { program, code: vec![], latest: HashMap::new() };
    writer.list(body, &Expr::bool(true))?;
    Some(writer.code)
}

struct Writer<'a> {
    program: &'a mut Program,
    code: Vec<Stmt>,
    /// The variable that holds the present value of each of the body's own.
    latest: HashMap<Var, Var>,
}

impl Writer<'_> {
    fn list(&mut self, list: &[Stmt], mask: &Expr) -> Option<()> {
        for stmt in list {
            let mut stmt = stmt.clone();
            stmt.exprs_mut()
                .into_iter()
                .for_each(|expr| expr.substitute(&|var| Some((*self.latest.get(&var)?).into())));
            match stmt {
                Stmt::Assign(to, value) => self.assign(to, value, mask),
                Stmt::Update(Update { to, combine: combine @ Combine::Known(_), value, atomic: false }) => {
                    let value = combine.apply(self.present(&to)?, value);
                    self.assign(to, value, mask);
                }
                Stmt::If(condition, then, otherwise) => {
                    let taken = self.program.add_var("taken", condition.ty());
                    self.code.push(Stmt::set(taken, condition));
                    self.list(&then, &mask.clone().and(taken))?;
                    self.list(&otherwise, &mask.clone().and(Expr::unary(UnaryOp::Not, taken.into())))?;
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn present(&self, place: &Target) -> Option<Expr> {
        if let Target::Var(var) = place { Some((*self.latest.get(var)?).into()) } else { Some(place.value()) }
    }

    fn assign(&mut self, mut to: Target, mut value: Expr, mask: &Expr) {
        if let Some(before) = self.present(&to) {
            value = Expr::select(mask.clone(), value, before).simplified();
        }
        if let Target::Var(var) = &mut to {
            let next = self.program.add_var_like(*var);
            self.latest.insert(std::mem::replace(var, next), next);
        }
        self.code.push(Stmt::Assign(to, value));
    }
}
