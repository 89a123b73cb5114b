//! Computes the values of a scan in place where they are scanned, and not in a map just before it.
//!
//! ```text
//! map i: y[i] = 2 * x[i]      =>    scan i: y[i] = sum of 2 * x[i]
//! scan i: y[i] = sum of y[i]
//! ```

use crate::Pass;
use crate::analysis::{Effects, Memory, Placement, Scope};
use crate::edit::{each_list, instance};
use crate::ir::{Expr, Map, Program, Scan, Stmt, Target};

pub const PASS: Pass = Pass { name: "scan-inputs", run: |program, _| fuse_scan_inputs(program) };

fn fuse_scan_inputs(program: &mut Program) {
    each_list(program, &mut |program, _, list| {
        for mut stmt in std::mem::take(list) {
            if let (Some(Stmt::Map(map)), Stmt::Scan(scan)) = (list.last(), &mut stmt)
                && absorb(program, map, scan).is_some()
            {
                list.pop();
            }
            list.push(stmt);
        }
    });
}

fn absorb(program: &mut Program, map: &Map, scan: &mut Scan) -> Option<()> {
    let (Stmt::Assign(Target::Element(to), stored), before) = map.body.split_last()? else { return None };
    let own = Expr::Load(scan.to.clone());
    let is_in_place = match scan.body.as_slice() {
        [] => scan.value == own,
        [Stmt::Assign(var, value)] => var.value() == scan.value && *value == own,
        _ => false,
    };
    let effects = Effects::of_one(program, &Stmt::Map(map.clone()));
    let only_computes = before.iter().all(|stmt| matches!(stmt, Stmt::Assign(Target::Var(_), _)));
    let is_alike =
        to.buffer == scan.to.buffer && map.side == scan.side && !effects.reads.contains(&Memory::Buffer(to.buffer));
    (is_in_place && only_computes && is_alike).then_some(())?;

    let placement = Placement::of(program, &effects, &map.axes, to)?;
    let scanned = Placement::of(
        program,
        &Effects::of_one(program, &Stmt::Scan(scan.clone())),
        std::slice::from_ref(&scan.axis),
        &scan.to,
    )?;
    let mut is_stored = Expr::bool(true);
    for ((part, whole), index) in placement.dimensions.iter().zip(&scanned.dimensions).zip(&scan.to.indices) {
        let anywhere = Scope::default();
        let has_plain_bounds = !part.start.has_load() && !part.end.has_load();
        (has_plain_bounds && anywhere.proves_at_most(&whole.start, &part.start) && part.end == whole.end)
            .then_some(())?;
        if part.start != whole.start {
            is_stored = is_stored.and(part.start.clone().less_or_equal(index.clone())).simplified();
        }
    }
    let value = program.add_var("value", stored.ty());
    let compute = [before, &[Stmt::set(value, stored.clone())]].concat();
    let values = placement.axes_at(&scan.to.indices).into_iter().chain([(value, value.into())]);
    scan.body = vec![Stmt::If(is_stored, instance(program, &compute, values), vec![Stmt::set(value, own)])];
    scan.value = value.into();
    scan.origin.add(&map.origin);
    Some(())
}
