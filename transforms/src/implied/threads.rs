//! Maps and tasklets that speak of threads.

use offlow_core::expr::{BinaryOp, Code, Statement};
use offlow_core::graph::{Map, Node, NodeId, NodeKind, Schedule, State};
use offlow_core::{Diagnostic, Expr, Name, Range, Result, Scalar, Sdfg, parse};

const THREAD_COUNT: &str = "__omp_num_threads";
const WARP: i64 = 32;
/// The symbols that tell a nested graph which thread and which block it runs in.
const PLACE_IN_KERNEL: [&str; 2] = ["__gpu_thread", "__gpu_block"];

/// A persistent map ignores its range. On the CPU each thread of a team runs the body, and the parameter is the
/// thread's number; a team of no given size has one thread here. On the GPU the grid runs the body once, together.
pub fn persistent_map(state: &mut State, id: NodeId, _: &mut Sdfg) -> Result<bool> {
    let threads = match state[id].schedule() {
        Some(Schedule::CpuPersistent) => state[id].extra.get("omp_num_threads").and_then(|count| count.as_i64()),
        Some(Schedule::GpuPersistent) => None,
        _ => return Ok(false),
    };
    let (mut threads, before) = (threads.unwrap_or(1).max(1), state.clone());
    let inside = state.scopes()?.inside(id);
    if threads > 1 && inside.iter().any(|&inner| shares_out_work(&state[inner])) {
        let is_map_or_data = |inner: &NodeId| state[*inner].is_entry() || state[*inner].data().is_some();
        let NodeKind::MapEntry(map) = &state[id].kind else { return Ok(false) };
        let asks_which = |inner: &NodeId| {
            let memlets = state.incoming(*inner).into_iter().filter_map(|link| link.edge.memlet.as_ref());
            let mut names = state[*inner].free_names();
            names.extend(memlets.flat_map(|memlet| memlet.subset.exprs()).flat_map(Expr::names).cloned());
            map.params.iter().any(|(param, _)| names.contains(param))
        };
        let exit = state.scopes()?.exit(id);
        if inside.iter().chain([&exit]).any(asks_which) || !state.scopes()?.members(Some(id)).iter().all(is_map_or_data)
        {
            return Err(Diagnostic::unsupported(
                "the threads of this persistent map share out inner maps and also work on their own",
            ));
        }
        state.substitute_inside(id, &|name| (name == THREAD_COUNT).then_some(Expr::Int(threads)));
        threads = 1;
    }
    state.substitute_inside(id, &|name| (name == THREAD_COUNT).then_some(Expr::Int(threads)));
    if let NodeKind::MapEntry(map) = &mut state[id].kind {
        for (position, (_, range)) in map.params.iter_mut().enumerate() {
            *range = Range::sized(0.into(), if position == 0 { threads } else { 1 }.into());
        }
    }
    Ok(*state != before)
}

fn shares_out_work(node: &Node) -> bool {
    match &node.kind {
        NodeKind::Nested(nested) => {
            nested.sdfg.body.states().flat_map(State::nodes).any(|(_, inner)| shares_out_work(inner))
        }
        _ => matches!(node.schedule(), Some(Schedule::Default | Schedule::CpuMulticore)),
    }
}

/// What `location` asks of a tasklet's thread, warp and block.
fn location(node: &Node) -> [Option<String>; 3] {
    ["gpu_thread", "gpu_warp", "gpu_block"].map(|key| {
        let wanted = node.extra.get("location").filter(|_| matches!(node.kind, NodeKind::Tasklet(_)))?.get(key)?;
        Some(wanted.as_str().map_or_else(|| wanted.to_string(), String::from))
    })
}

fn holds_located_tasklet(node: &Node) -> bool {
    match &node.kind {
        NodeKind::Nested(nested) => {
            nested.sdfg.body.states().flat_map(State::nodes).any(|(_, inner)| holds_located_tasklet(inner))
        }
        _ => location(node).iter().any(Option::is_some),
    }
}

/// The numbers of the thread and of the block that run a node.
fn thread_and_block(state: &State, id: NodeId, sdfg: &Sdfg) -> Option<[Expr; 2]> {
    if sdfg.symbols.contains_key(PLACE_IN_KERNEL[0]) {
        return Some(PLACE_IN_KERNEL.map(Expr::name));
    }
    let maps: Vec<_> = state.scopes().ok()?.ancestors(id).filter_map(|entry| as_map(&state[entry])).collect();
    let kernel = maps.iter().position(|map| map.schedule == Schedule::GpuDevice)?;
    let threads =
        maps[..kernel].last().filter(|map| matches!(map.schedule, Schedule::Default | Schedule::GpuThreadBlock))?;
    Some([position_in(threads), position_in(maps[kernel])])
}

/// A tasklet whose `location` names threads, warps or blocks of its kernel runs in those alone.
pub fn located_tasklet(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    if !holds_located_tasklet(&state[id]) {
        return Ok(false);
    }
    let place = thread_and_block(state, id, sdfg);
    if let NodeKind::Nested(nested) = &mut state[id].kind {
        for (name, number) in PLACE_IN_KERNEL.into_iter().zip(place.into_iter().flatten()) {
            nested.symbol_mapping.insert(name.into(), number);
            nested.sdfg.symbols.insert(name.into(), Scalar::I64.into());
        }
        return Ok(true);
    }
    let [thread, block] = place.ok_or_else(|| {
        Diagnostic::unsupported("this tasklet has a `location`, but no map of blocks and map of threads around it")
    })?;
    let numbers = [thread.clone(), thread.floor_div(WARP.into()), block];
    let mut condition = Expr::Bool(true);
    for (wanted, number) in location(&state[id]).into_iter().zip(numbers) {
        let Some(text) = wanted else { continue };
        condition = parse::subset(&text)?.0.iter().fold(condition, |all, range| both(all, is_among(&number, range)));
    }

    let NodeKind::Tasklet(tasklet) = &mut state[id].kind else { return Ok(false) };
    let Code::Python(then) = &mut tasklet.code else {
        return Err(Diagnostic::unsupported("a tasklet with a `location` must be in Python"));
    };
    *then = vec![Statement::If { condition, then: std::mem::take(then), otherwise: vec![] }];
    state[id].extra.remove("location");
    for edge in state.outgoing(id).iter().map(|link| link.id).collect::<Vec<_>>() {
        state.edge_mut(edge).memlet.iter_mut().for_each(|memlet| memlet.dynamic = true);
    }
    Ok(true)
}

pub fn as_map(node: &Node) -> Option<&Map> {
    if let NodeKind::MapEntry(map) = &node.kind { Some(map) } else { None }
}

/// The number of an iteration, with the last parameter fastest.
pub fn position_in(map: &Map) -> Expr {
    let step_along =
        |(name, range): &(Name, Range)| (Expr::Name(name.clone()) - range.start.clone()).floor_div(range.step.clone());
    map.params.iter().fold(Expr::Int(0), |outer, param| outer * param.1.size() + step_along(param)).simplified()
}

fn is_among(number: &Expr, range: &Range) -> Expr {
    let at_most = |a: &Expr, b: &Expr| Expr::binary(BinaryOp::Le, a.clone(), b.clone());
    let past_step = Expr::binary(BinaryOp::Mod, number.clone() - range.start.clone(), range.step.clone());
    both(
        both(at_most(&range.start, number), at_most(number, &range.end)),
        Expr::binary(BinaryOp::Eq, past_step, 0.into()),
    )
}

fn both(a: Expr, b: Expr) -> Expr {
    Expr::binary(BinaryOp::And, a, b)
}
