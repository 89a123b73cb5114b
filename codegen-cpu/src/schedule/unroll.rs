//! Unrolls the short loops in a map's body, and turns its small private arrays into variables.
//! What is left is straight code, which can run in vectors across the map's iterations.

use super::Scheduler;
use super::vectors::is_short;
use offlow_loops::analysis::{Access, Memory, accesses, any, escapes, own_accesses, size, walk};
use offlow_loops::edit::{nest_of_loops, walk_mut};
use offlow_loops::ir::{Element, Expr, Stmt, Var};
use offlow_loops::schedule::{stage_in_variables, trip};
use std::collections::{BTreeMap, BTreeSet};

/// Of one loop once it is unrolled, in statements and operators.
const LARGEST_UNROLLED: usize = 600;

impl Scheduler<'_> {
    pub(super) fn straighten(&mut self, body: &mut Vec<Stmt>) {
        self.unroll(body);
        self.split_arrays(body);
    }

    fn unroll(&mut self, list: &mut Vec<Stmt>) {
        for mut stmt in std::mem::take(list) {
            if let Some(straight) = self.unrolled(&stmt) {
                list.extend(straight);
            } else {
                stmt.bodies_mut().into_iter().for_each(|body| self.unroll(body));
                list.push(stmt);
            }
        }
    }

    /// `None` unless the statement is a loop, and no loop would be left.
    fn unrolled(&mut self, stmt: &Stmt) -> Option<Vec<Stmt>> {
        let (axis, inner) = stmt.axes().split_first().filter(|(axis, _)| is_short(axis))?;
        let body = nest_of_loops(inner.to_vec(), stmt.bodies()[0].clone(), &Default::default());
        if body.iter().any(escapes)
            || any(&body, |stmt| matches!(stmt, Stmt::Declare(_) | Stmt::Aim(..) | Stmt::Raw(_)))
        {
            return None;
        }
        let mut straight = vec![];
        for value in axis.start.as_int()?..axis.end.as_int()? {
            let mut trip = trip(self.program, &body, axis.var, value.into());
            self.unroll(&mut trip);
            straight.extend(trip);
            if any(&straight, |stmt| !stmt.axes().is_empty()) || size(&straight) > LARGEST_UNROLLED {
                return None;
            }
        }
        Some(straight)
    }

    /// Gives each element a variable, in the private arrays whose subscripts are all constants.
    fn split_arrays(&mut self, body: &mut Vec<Stmt>) {
        let mut arrays = BTreeSet::new();
        walk(body, &mut |stmt| arrays.extend(stmt.declared()));
        walk(body, &mut |stmt| {
            if stmt.declared().is_some() {
                return;
            }
            // A variable that an inner map assigns would be private to that map.
            let is_map = matches!(stmt, Stmt::Map(_));
            let mut note = |access: Access<'_>| {
                let is_fixed =
                    access.element.is_some_and(|element| element.indices.iter().all(|index| index.as_int().is_some()));
                if let Memory::Buffer(buffer) = access.memory
                    && (!is_fixed || (is_map && access.writes()))
                {
                    arrays.remove(&buffer);
                }
            };
            match is_map {
                true => accesses(self.program, std::slice::from_ref(stmt)).into_iter().for_each(note),
                false => own_accesses(self.program, stmt, &mut note),
            }
        });
        let mut variables: BTreeMap<Element, Var> = BTreeMap::new();
        let mut variable = |element: &Element| {
            let name = || element.indices.iter().filter_map(Expr::as_int).map(|index| format!("_{index}"));
            let name = arrays
                .contains(&element.buffer)
                .then(|| format!("{}{}", self.program[element.buffer].name, name().collect::<String>()))?;
            Some(*variables.entry(element.clone()).or_insert_with(|| self.program.add_var(name, element.buffer.ty)))
        };
        stage_in_variables(body, &mut |element, _| variable(element));
        // The graph need not have set every element that it reads.
        variables.into_values().for_each(|var| self.program.allow_unset(var));
        let is_kept = |stmt: &Stmt| stmt.declared().is_none_or(|buffer| !arrays.contains(&buffer));
        body.retain(is_kept);
        walk_mut(body, &mut |stmt| stmt.bodies_mut().into_iter().for_each(|inner| inner.retain(is_kept)));
    }
}
