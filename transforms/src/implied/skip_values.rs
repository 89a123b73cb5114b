//! GT4Py's reduction over the neighbours that exist becomes a tasklet, with one statement for each neighbour.

use offlow_core::expr::{BinaryOp, Code, Combiner, Statement};
use offlow_core::graph::{LibraryOp, NodeId, NodeKind, State, Tasklet};
use offlow_core::{Diagnostic, Expr, Extra, Result, Sdfg, parse};

/// What a table of neighbours holds where there is none.
const MISSING: i64 = -1;
const TOTAL: &str = "__total";

pub fn as_tasklet(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    let NodeKind::Library(library) = &state[id].kind else { return Ok(false) };
    let is_ours = |path: &str| path.starts_with("gt4py.") && path.ends_with(".ReduceWithSkipValues");
    if !matches!(&library.op, LibraryOp::Unknown { classpath } if is_ours(classpath)) {
        return Ok(false);
    }
    let property = |key: &str| {
        let value = state[id].extra.get(key).ok_or_else(|| Diagnostic::invalid(format!("this node has no `{key}`")))?;
        Ok::<_, Diagnostic>(value.as_str().map_or_else(|| value.to_string(), String::from))
    };
    let (input, mask, output) = (property("input_conn")?, property("mask_conn")?, property("output_conn")?);
    let links = state.incoming(id);
    let values = links.iter().find(|link| link.edge.dst_connector.as_deref() == Some(&input));
    let form = values.and_then(|link| {
        let memlet = link.edge.memlet.as_ref()?;
        memlet.subset.volume().as_int().zip(sdfg.container(&memlet.data)?.dtype.scalar())
    });
    let (count, ty) = form.ok_or_else(|| Diagnostic::invalid("this node needs a fixed number of neighbours"))?;
    let (identity, combiner) =
        (parse::expression(&property("identity")?)?.cast(ty), parse::combiner(&property("wcr")?)?);

    let mut code = vec![Statement::assign(TOTAL, parse::expression(&property("init")?)?.cast(ty))];
    for neighbour in 0..count {
        let of = |connector: &str| match count {
            1 => Expr::name(connector),
            _ => Expr::Index(Box::new(Expr::name(connector)), vec![neighbour.into()]),
        };
        let term = Expr::select(Expr::binary(BinaryOp::Ne, of(&mask), MISSING.into()), of(&input), identity.clone());
        code.push(Statement::assign(TOTAL, combined(&combiner, Expr::name(TOTAL), term)));
    }
    code.push(Statement::assign(output, Expr::name(TOTAL)));
    state[id].kind = NodeKind::Tasklet(Tasklet::new(library.label.clone(), Code::Python(code)));
    state[id].extra = Extra::default();
    Ok(true)
}

fn combined(combiner: &Combiner, total: Expr, term: Expr) -> Expr {
    match combiner {
        Combiner::Known(reduction) => Expr::binary(reduction.operator(), total, term),
        Combiner::Custom { old, new, value } => {
            let mut value = value.clone();
            value.substitute(&|name| {
                [(old, &total), (new, &term)].iter().find(|it| it.0 == name).map(|it| it.1.clone())
            });
            value
        }
    }
}
