//! Outputs of Python tasklets that mean something of their own in DaCe's C++.

use offlow_core::connectors::{Connector, Mode};
use offlow_core::expr::{Code, Combiner, Statement};
use offlow_core::graph::{NodeId, NodeKind, State};
use offlow_core::{DataType, Diagnostic, Expr, Name, Result, Sdfg};

/// CUDA calls the lanes of a short vector `x`, `y`, `z` and `w`.
pub fn lanes_by_name(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    if python_of(state, id).is_none() {
        return Ok(false);
    }
    let is_vector = |name: &Name| sdfg.container(name).is_some_and(|it| matches!(it.dtype, DataType::Vector(..)));
    let links = state.incoming(id).into_iter().chain(state.outgoing(id));
    let vectors = links.filter(|link| link.edge.memlet.as_ref().is_some_and(|memlet| is_vector(&memlet.data)));
    let vectors = vectors
        .filter_map(|link| if link.src == id { &link.edge.src_connector } else { &link.edge.dst_connector }.clone());
    let (vectors, mut changed) = (vectors.map(Expr::Name).collect::<Vec<_>>(), false);
    for expr in
        python_of(state, id).into_iter().flatten().flat_map(Statement::exprs_mut).filter(|_| !vectors.is_empty())
    {
        expr.rewrite(&mut |part| {
            if let Expr::Member(base, member) = part
                && let Some(lane) = ["x", "y", "z", "w"].iter().position(|name| member == name)
                && vectors.contains(base)
            {
                (*part, changed) = (Expr::Index(base.clone(), vec![(lane as i64).into()]), true);
            }
        });
    }
    Ok(changed)
}

/// A vector that is combined into a single number contributes all of its lanes.
pub fn sum_of_lanes(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    let mut folded = vec![];
    for link in state.outgoing(id).into_iter().filter(|_| matches!(state[id].kind, NodeKind::Tasklet(_))) {
        let Some((output, memlet)) = link.edge.src_connector.as_ref().zip(link.edge.memlet.as_ref()) else { continue };
        let is_one_number =
            memlet.subset.is_point() && sdfg.container(&memlet.data).is_some_and(|to| to.dtype.scalar().is_some());
        if let (Some(Some(DataType::Vector(element, lanes))), Some(combiner), true) =
            (state[id].outputs.get(output), &memlet.wcr, is_one_number)
        {
            let Combiner::Known(reduction) = combiner else {
                return Err(Diagnostic::unsupported(
                    "a vector is combined into a number by a function of the graph's own",
                ));
            };
            folded.push((output.clone(), *element, *lanes, reduction.operator()));
        }
    }
    for (output, element, lanes, operator) in &folded {
        let code = python_of(state, id)
            .ok_or_else(|| Diagnostic::unsupported("a C++ tasklet combines a vector into a number"))?;
        let vector = Name::from(format!("{output}_lanes"));
        for expr in code.iter_mut().flat_map(Statement::exprs_mut) {
            expr.substitute(&|name| (name == output).then(|| Expr::Name(vector.clone())));
        }
        let lane = |lane: u32| Expr::Index(Box::new(Expr::Name(vector.clone())), vec![i64::from(lane).into()]);
        code.push(Statement::assign(
            output.clone(),
            (1..*lanes).fold(lane(0), |total, next| Expr::binary(*operator, total, lane(next))),
        ));
        state[id].outputs.insert(output.clone(), Some((*element).into()));
    }
    Ok(!folded.is_empty())
}

/// Between two connectors of many elements, `out = in` assigns a pointer, and so moves no data.
pub fn pointer_assignment(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    let is_array = |connector: &Option<Name>, memlet: &Option<_>, declared: &offlow_core::graph::Connectors| {
        let (name, memlet): (&Name, &offlow_core::graph::Memlet) = connector.as_ref().zip(memlet.as_ref())?;
        let mode = Connector::input(declared.get(name)?.as_ref(), memlet, sdfg.container(&memlet.data)?).mode;
        (mode == Mode::Pointer && !memlet.subset.is_point()).then(|| name.clone())
    };
    if python_of(state, id).is_none() {
        return Ok(false);
    }
    let outputs = state.outgoing(id).into_iter();
    let outputs: Vec<_> =
        outputs.filter_map(|link| is_array(&link.edge.src_connector, &link.edge.memlet, &state[id].outputs)).collect();
    if outputs.is_empty() {
        return Ok(false);
    }
    let inputs = state.incoming(id).into_iter();
    let inputs: Vec<_> =
        inputs.filter_map(|link| is_array(&link.edge.dst_connector, &link.edge.memlet, &state[id].inputs)).collect();
    let Some(code) = python_of(state, id) else { return Ok(false) };
    let aimed = |statement: &Statement| match statement {
        Statement::Assign { target: Expr::Name(to), value: Expr::Name(from), .. }
            if outputs.contains(to) && inputs.contains(from) =>
        {
            Some(to.clone())
        }
        _ => None,
    };
    let moved: Vec<_> = code.iter().filter_map(aimed).collect();
    code.retain(|statement| aimed(statement).is_none());
    if let Some(name) =
        moved.iter().find(|name| code.iter().flat_map(Statement::exprs).any(|expr| expr.names().contains(name)))
    {
        return Err(Diagnostic::unsupported(format!(
            "this tasklet points `{name}` at another array, and then uses it"
        )));
    }
    let idle = state
        .outgoing(id)
        .into_iter()
        .filter(|link| link.edge.src_connector.as_ref().is_some_and(|name| moved.contains(name)));
    for edge in idle.map(|link| link.id).collect::<Vec<_>>() {
        state.edge_mut(edge).memlet.iter_mut().for_each(|memlet| memlet.dynamic = true);
    }
    Ok(!moved.is_empty())
}

fn python_of(state: &mut State, id: NodeId) -> Option<&mut Vec<Statement>> {
    let NodeKind::Tasklet(tasklet) = &mut state[id].kind else { return None };
    if let Code::Python(statements) = &mut tasklet.code { Some(statements) } else { None }
}
