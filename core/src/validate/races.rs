//! Warnings of an order that the graph leaves open: between iterations of a map, between nodes, and between jumps.
//!
//! In maps, only single elements with linear indices are compared, and only where the clash does not hang on a symbol's value.

use super::within;
use crate::dependence::{Facts, Footprint, Meeting, is_point_of};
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

/// `None` unless each is a comparison of sums of whole numbers and names.
fn can_both_hold(first: &Expr, second: &Expr) -> Option<bool> {
    let is_plain = |condition: &Expr| {
        let is_sum_of_names = |side: &Expr| {
            Polynomial::from(side).terms().flat_map(|(atoms, _)| atoms).all(|atom| atom.as_name().is_some())
        };
        matches!(condition, Expr::Binary(op, a, b) if op.is_comparison() && is_sum_of_names(a) && is_sum_of_names(b))
    };
    (is_plain(first) && is_plain(second)).then(|| Facts::default().with(first, true).with(second, true).may_hold())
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
    let is_param = |name: &Name| first.params.iter().chain(&second.params).any(|(param, _)| param == name);
    let varies = |name: &Name| is_param(name) || name.ends_with(STEPS);
    let [own, other] = [first, second].map(|access| access.footprint(&is_param));
    let (own, other) = (own?, other?);
    let meeting = Meeting::of(&own, &other, &varies);
    for ([a, _], [b, _]) in own.ranges.iter().zip(&other.ranges) {
        let difference = a.clone() - meeting.at_second(b);
        let hangs_on_symbol = |name: &Name| !is_param(&name.trim_end_matches('\'').into());
        (!difference.simplified().names().into_iter().any(hangs_on_symbol)).then_some(())?;
    }
    Some(params.iter().map(|(name, _)| Expr::Name(name.clone())).any(|param| meeting.may_differ(&param, &param)))
}

/// Ends the name of a parameter's number of steps.
const STEPS: &str = " steps";

impl Access<'_> {
    /// `None` unless its subscripts and bounds are linear in the parameters, and its steps are constants.
    fn footprint(&self, is_param: &dyn Fn(&Name) -> bool) -> Option<Footprint> {
        let is_linear = |expr: &Expr| {
            let is_fixed = |atoms: &[Expr]| !atoms.iter().flat_map(Expr::names).any(is_param);
            Polynomial::from(expr).terms().all(|(atoms, _)| matches!(atoms, [Expr::Name(_)]) || is_fixed(atoms))
        };
        let condition = |(name, range): &&(Name, Range)| {
            let is_exact = is_linear(&range.start) && is_linear(&range.end) && range.step.as_int().is_some();
            is_exact.then(|| is_point_of(&Expr::Name(name.clone()), range, format!("{name}{STEPS}").into()))
        };
        let subscripts = self.memlet.subset.starts();
        subscripts.iter().all(is_linear).then_some(())?;
        Some(Footprint::of_element(subscripts, self.params.iter().map(condition).collect::<Option<_>>()?))
    }
}
