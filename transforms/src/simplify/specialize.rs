//! `specialize`: gives symbols and scalar arguments fixed values.
//!
//! Needs names that the caller supplies and that the graph never changes. Afterwards they are no longer arguments: a
//! symbol is gone, also from the nested graphs that it is passed to, and a scalar is a transient that is set first.

use super::dead::Uses;
use super::formula::{Formula, holds_any, is_index_arithmetic};
use super::steps::{edit_control, edit_steps};
use crate::{Notes, Options, Pass, no_such};
use offlow_core::expr::BinaryOp;
use offlow_core::graph::NodeKind;
use offlow_core::{Container, ContainerKind, Diagnostic, Expr, Fault, Name, Result, Scalar, Sdfg};
use std::collections::BTreeMap;

pub(crate) const SPECIALIZE: Pass = Pass {
    name: "specialize",
    summary: "Replaces symbols and scalar arguments by values",
    options: &[("*", "`NAME=VALUE` for each symbol or scalar, as in `specialize:N=128,dt=0.1`")],
    run,
};

fn run(sdfg: &mut Sdfg, options: &Options, notes: &mut Notes) -> Result<bool> {
    let (free, uses, types) = (sdfg.free_symbols(), Uses::of(sdfg), sdfg.symbol_types());
    let scalars = sdfg.containers.iter().filter(|(_, container)| is_scalar_argument(container));
    let mut known: BTreeMap<&Name, _> = scalars.map(|(name, container)| (name, container.dtype.scalar())).collect();
    known.extend(free.iter().map(|name| (name, types.get(name).and_then(|dtype| dtype.scalar()))));
    let mut values = BTreeMap::new();
    for (name, text) in options.iter() {
        let dtype = known
            .get(name)
            .ok_or_else(|| no_such("symbol or scalar argument", name, known.keys().map(|name| name.as_str())))?;
        let fault = |problem: String| Diagnostic::new(Fault::Option, format!("cannot fix `{name}`: {problem}"));
        if uses.writes(name) > 0 {
            return Err(fault("the graph changes it, or its C++ code names it".into()));
        }
        let dtype = dtype.ok_or_else(|| fault("it is not a number".into()))?;
        values.insert(
            name.clone(),
            literal(text, dtype).ok_or_else(|| fault(format!("`{text}` is not a value of type {dtype}")))?,
        );
    }
    if values.is_empty() {
        notes.decline("no value was given, as in `specialize:N=128`");
        return Ok(false);
    }
    sdfg.arg_names.retain(|name| !values.contains_key(name));
    let (scalars, symbols): (BTreeMap<_, _>, _) =
        values.into_iter().partition(|(name, _)| sdfg.containers.contains_key(name));
    for (name, value) in scalars {
        sdfg.containers[&name].transient = true;
        let set = Formula::scalar(&name, value).into_step(sdfg);
        edit_steps(&mut sdfg.body, |steps| [set].into_iter().chain(steps).collect());
    }
    fix_symbols(sdfg, &symbols);
    Ok(true)
}

/// Puts the values of scalar arguments into the conditions that compare them with a number, so that no pass has to provide
/// for a branch that they rule out. The arguments stay, and must be given those values.
pub fn decide_switches(sdfg: &mut Sdfg, values: &BTreeMap<Name, i64>) {
    let mut values = values.clone();
    values.retain(|name, _| {
        sdfg.containers.get(name).is_some_and(|container| {
            is_scalar_argument(container) && container.dtype.scalar().is_some_and(Scalar::is_signed_integer)
        })
    });
    if values.is_empty() {
        return;
    }
    let uses = Uses::of(sdfg);
    values.retain(|name, _| uses.writes(name) == 0);
    edit_control(&mut sdfg.body, &mut |expr| {
        expr.rewrite(&mut |part| {
            if let Expr::Binary(op, left, right) = part
                && op.is_comparison()
                && let Some(value) = right.as_int().and(left.as_name()).and_then(|name| values.get(name))
            {
                **left = Expr::Int(*value);
            }
        });
    });
}

fn is_scalar_argument(container: &Container) -> bool {
    container.kind == ContainerKind::Scalar && !container.transient
}

fn literal(text: &str, dtype: Scalar) -> Option<Expr> {
    if dtype.is_integer() {
        let (value, bits) = (text.parse::<i64>().ok()?, 8 * dtype.bytes() as u32);
        let range =
            if dtype.is_signed_integer() { -(1_i128 << (bits - 1))..1 << (bits - 1) } else { 0..1_i128 << bits };
        range.contains(&value.into()).then_some(Expr::Int(value))
    } else if dtype == Scalar::Bool {
        ["false", "0", "true", "1"].iter().position(|word| text.eq_ignore_ascii_case(word)).map(|at| Expr::Bool(at > 1))
    } else {
        text.parse().ok().map(Expr::float)
    }
}

fn fix_symbols(sdfg: &mut Sdfg, values: &BTreeMap<Name, Expr>) {
    substitute_keeping_types(sdfg, values, &|value| Sdfg::default().type_of(value, &Default::default()));
    sdfg.symbols.retain(|name, _| !values.contains_key(name));
    for container in sdfg.containers.values_mut() {
        container.edit_exprs(&mut |expr| *expr = expr.simplified());
    }
    for nested in sdfg.nested_mut() {
        let uses = Uses::of(&nested.sdfg);
        let is_index = |name: &Name| is_index_arithmetic(&Expr::Name(name.clone()), &nested.sdfg);
        let literals = nested
            .symbol_mapping
            .iter()
            .filter(|(name, value)| value.as_int().is_some() && is_index(name) && uses.writes(name) == 0);
        let fixed: BTreeMap<_, _> = literals.map(|(name, value)| (name.clone(), value.clone())).collect();
        nested.symbol_mapping.retain(|name, _| !fixed.contains_key(name));
        fix_symbols(&mut nested.sdfg, &fixed);
    }
}

/// Replaces symbols that never change. Where types count, a value whose type is not the symbol's is converted.
pub fn substitute_keeping_types(
    sdfg: &mut Sdfg,
    values: &BTreeMap<Name, Expr>,
    type_of: &dyn Fn(&Expr) -> Option<Scalar>,
) {
    let converted = |name: &Name| {
        let own = sdfg.symbols.get(name).map_or(Some(Scalar::I64), |dtype| dtype.scalar())?;
        (Some(own) != type_of(values.get(name)?)).then(|| Expr::Name(name.clone()).cast(own))
    };
    // A conversion would hide a plain bound from the analyses, and sums of indices do not overflow.
    let is_plain_index = |expr: &Expr| {
        !holds_any(expr, |part| match part {
            Expr::Binary(op, ..) => !op.is_comparison() && !matches!(op, BinaryOp::Add | BinaryOp::Sub),
            Expr::Name(name) => {
                converted(name).is_some_and(|cast| !matches!(cast, Expr::Cast(Scalar::I32 | Scalar::I64, _)))
            }
            _ => false,
        })
    };
    edit_control(&mut sdfg.body, &mut |expr| {
        if !is_plain_index(expr) {
            expr.substitute(&converted);
        }
    });
    for state in sdfg.body.states_mut() {
        let Ok(scopes) = state.scopes() else { continue };
        for id in state.node_ids() {
            if matches!(state[id].kind, NodeKind::Tasklet(_)) {
                let hidden: Vec<Name> =
                    scopes.ancestors(id).flat_map(|entry| state[entry].bound_names()).cloned().collect();
                state[id].substitute(&|name| converted(name).filter(|_| !hidden.contains(name)));
            }
        }
    }
    sdfg.substitute(&|name| values.get(name).cloned());
}
