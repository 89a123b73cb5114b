//! Warnings of an order that the graph leaves open: between iterations of a map, between nodes, and between jumps.
//!
//! In maps, only single elements with linear indices are compared, and only where the clash does not hang on a symbol's value.

use super::within;
use crate::affine::Constraints;
use crate::expr::BinaryOp;
use crate::expr::polynomial::Polynomial;
use crate::file::LEFT_OPEN;
use crate::graph::{BlockId, Jump, Memlet, NodeId, NodeKind, Region, Scopes, State};
use crate::{ContainerKind, Diagnostic, Expr, Fault, Name, Range, Sdfg};
use std::collections::{BTreeMap, BTreeSet};

/// Beyond this many different accesses to one container in one map, the rest are not compared.
const MOST_ACCESSES: usize = 64;

/// A warning for each order that is left open. Such a graph is valid, and runs as it does under DaCe.
pub fn races(sdfg: &Sdfg) -> Vec<Diagnostic> {
    in_region(&sdfg.body, sdfg)
}

fn in_region(region: &Region, sdfg: &Sdfg) -> Vec<Diagnostic> {
    let mut warnings = vec![];
    for (id, block) in region.blocks.nodes() {
        warnings.extend(overlapping_jumps(region, id).map(|warning| warning.within(block.label.clone(), &block.guid)));
        let inner = || block.regions().into_iter().flat_map(|region| in_region(region, sdfg)).collect();
        warnings.extend(within(
            block.state().map_or_else(inner, |state| in_state(state, sdfg)),
            &block.label,
            &block.guid,
        ));
    }
    warnings
}

fn overlapping_jumps(region: &Region, block: BlockId) -> Option<Diagnostic> {
    let jumps: Vec<_> = region.blocks.outgoing(block).into_iter().map(|link| link.edge).collect();
    let overlaps_later = |(position, jump): (usize, &&Jump)| {
        let mut later = jumps[position + 1..].iter();
        jump.extra.get(LEFT_OPEN).is_some()
            || later
                .any(|other| jump.is_unconditional() || can_both_hold(&jump.condition, &other.condition) == Some(true))
    };
    jumps.iter().enumerate().any(overlaps_later).then(|| {
        Diagnostic::new(Fault::Race, "the conditions of two jumps from this block can hold at once")
            .help("the one that DaCe would take is taken; make the conditions exclusive")
    })
}

/// `None` unless each is an inequality between sums of whole numbers and names.
fn can_both_hold(first: &Expr, second: &Expr) -> Option<bool> {
    let mut constraints = Constraints::default();
    for condition in [first, second] {
        let Expr::Binary(op, a, b) = condition else { return None };
        let [a, b] = [a, b].map(|side| Polynomial::from(&**side));
        let mut atoms = a.terms().chain(b.terms()).flat_map(|(atoms, _)| atoms);
        atoms.all(|atom| atom.as_name().is_some()).then_some(())?;
        match op {
            BinaryOp::Lt => constraints.less(&a, &b),
            BinaryOp::Le => constraints.at_most(&a, &b),
            BinaryOp::Gt => constraints.less(&b, &a),
            BinaryOp::Ge => constraints.at_most(&b, &a),
            BinaryOp::Eq => constraints.equal(&a, &b),
            _ => return None,
        }
    }
    Some(constraints.may_hold())
}

fn in_state(state: &State, sdfg: &Sdfg) -> Vec<Diagnostic> {
    let Ok(scopes) = state.scopes() else { return vec![] };
    let mut warnings = vec![];
    for link in state.links() {
        let Some(data) = link.edge.extra.get(LEFT_OPEN).and_then(|data| data.as_str()) else { continue };
        let (first, second) = (state.label(link.src), state.label(link.dst));
        let message =
            format!("no edge orders `{first}` and `{second}`, though one may write what the other uses of `{data}`");
        let help = format!("`{first}` runs first, as in DaCe's generated code");
        warnings.push(Diagnostic::new(Fault::Race, message).help(help).within(second, &state[link.dst].guid));
    }
    for (id, node) in state.nodes() {
        let found = match &node.kind {
            NodeKind::Nested(nested) => races(&nested.sdfg),
            NodeKind::MapEntry(map) => {
                let is_stream =
                    |name| sdfg.container(name).is_some_and(|data| matches!(data.kind, ContainerKind::Stream { .. }));
                let all = accesses(state, &scopes, id).into_iter().filter(|(name, _)| !is_stream(name));
                all.filter_map(|(_, accesses)| race(&map.params, &accesses)).collect()
            }
            _ => vec![],
        };
        warnings.extend(within(found, node.label(), &node.guid));
    }
    warnings
}

#[derive(PartialEq)]
struct Access<'a> {
    memlet: &'a Memlet,
    writes: bool,
    /// Those of the map, and of the maps inside it around the access.
    params: Vec<&'a (Name, Range)>,
}

/// What the tasklets in a map are sure to read and write outside it, by container.
fn accesses<'a>(state: &'a State, scopes: &Scopes, entry: NodeId) -> BTreeMap<&'a Name, Vec<Access<'a>>> {
    let inside: BTreeSet<_> = scopes.inside(entry).into_iter().collect();
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &id in inside.iter().filter(|&&id| matches!(state[id].kind, NodeKind::Tasklet(_))) {
        let around = scopes.ancestors(id).take_while(|around| *around == entry || inside.contains(around));
        let params = around
            .flat_map(|around| if let NodeKind::MapEntry(map) = &state[around].kind { &map.params[..] } else { &[] });
        let params: Vec<_> = params.collect();
        let reads = state.incoming(id).into_iter().map(|link| (link, state.path_start(link.id).src, false));
        let writes = state.outgoing(id).into_iter().map(|link| (link, state.path_end(link.id).dst, true));
        for (link, _, writes) in reads.chain(writes).filter(|(_, end, _)| !inside.contains(end)) {
            let Some(memlet) = link.edge.memlet.as_ref().filter(|memlet| !memlet.dynamic && memlet.subset.is_point())
            else {
                continue;
            };
            let (access, known) =
                (Access { memlet, writes, params: params.clone() }, found.entry(&memlet.data).or_default());
            if known.len() < MOST_ACCESSES && !known.contains(&access) {
                known.push(access);
            }
        }
    }
    found
}

fn race(params: &[(Name, Range)], accesses: &[Access<'_>]) -> Option<Diagnostic> {
    let pairs =
        accesses.iter().filter(|write| write.writes).flat_map(|write| accesses.iter().map(move |other| (write, other)));
    let mut unguarded = pairs.filter(|(write, other)| write.memlet.wcr.is_none() || other.memlet.wcr.is_none());
    let (write, other) = unguarded.find(|(write, other)| clash(params, write, other) == Some(true))?;
    let (data, verb) = (&write.memlet.data, if other.writes { "writes" } else { "reads" });
    let message = format!(
        "iterations of this map race: one writes `{data}[{}]` where another {verb} `{data}[{}]`",
        write.memlet.subset, other.memlet.subset
    );
    let help = "use a loop if the order matters, a second array to read from, or `wcr` to combine the writes";
    Some(Diagnostic::new(Fault::Race, message).help(help))
}

/// Whether two different iterations can reach the same element. `None` where that cannot be told.
fn clash(params: &[(Name, Range)], first: &Access<'_>, second: &Access<'_>) -> Option<bool> {
    let mut constraints = Constraints::default();
    let mut unknowns = BTreeSet::new();
    let mut sides = vec![];
    for (access, mark) in [(first, "'"), (second, "''")] {
        let own = |name: &Name| Expr::name(format!("{name}{mark}"));
        unknowns.extend(access.params.iter().map(|(name, _)| own(name)));
        let marked = |expr: &Expr| {
            let mut expr = expr.clone();
            expr.substitute(&|name| access.params.iter().any(|(param, _)| param == name).then(|| own(name)));
            let polynomial = Polynomial::from(&expr);
            let is_linear = |atoms: &[Expr]| {
                matches!(atoms, [Expr::Name(_)]) || atoms.iter().flat_map(Expr::names).all(|name| !name.ends_with('\''))
            };
            polynomial.terms().all(|(atoms, _)| is_linear(atoms)).then(|| polynomial.clone())
        };
        for (name, range) in access.params.iter().copied() {
            let (index, start) = (Polynomial::atom(own(name)), marked(&range.start)?);
            let steps = Polynomial::atom(Expr::name(format!("{name} steps{mark}")));
            constraints.equal(&index, &start.plus_scaled(range.step.as_int().filter(|step| *step > 0)?, &steps)?);
            constraints.at_most(&start, &index);
            constraints.at_most(&index, &marked(&range.end)?);
        }
        sides.push(access.memlet.subset.0.iter().map(|range| marked(&range.start)).collect::<Option<Vec<_>>>()?);
    }
    for (a, b) in sides[0].iter().zip(&sides[1]) {
        a.plus_scaled(-1, b)?.terms().flat_map(|(atoms, _)| atoms).all(|atom| unknowns.contains(atom)).then_some(())?;
        constraints.equal(a, b);
    }
    let differ = |(name, marks): (&Name, [&str; 2])| {
        let [a, b] = marks.map(|mark| Polynomial::atom(Expr::name(format!("{name}{mark}"))));
        let mut apart = constraints.clone();
        apart.less(&a, &b);
        apart.may_hold()
    };
    Some(params.iter().flat_map(|(name, _)| [(name, ["'", "''"]), (name, ["''", "'"])]).any(differ))
}
