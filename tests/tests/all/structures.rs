//! Nested structures as arguments, as Fortran front ends pass them.

use offlow::{Arguments, Array, Arrays, CompileOptions, Fault, Graph, Number, Scalar, Target, Validation};
use offlow_core::data::Ownership;
use offlow_core::graph::{NodeKind, State};
use offlow_core::{Container, ContainerKind, DataType, Sdfg, file};
use offlow_runtime::Layout;
use offlow_tests::build::*;

fn structure(ownership: Ownership, members: &[(&str, Container)]) -> Container {
    let members = members.iter().map(|(name, member)| ((*name).into(), member.clone())).collect();
    let kind = ContainerKind::Structure { members, ownership };
    Container { kind, transient: ownership == Ownership::View, ..Container::scalar(DataType::Opaque("record".into())) }
}

fn edges(ownership: Ownership) -> Container {
    let (floats, count) = (container(Scalar::F64, "n"), container(Scalar::I32, ""));
    structure(ownership, &[("length", floats.clone()), ("flux", floats.clone()), ("unused", floats), ("count", count)])
}

/// `flux = length × size` through a nested graph in a map, if `count` is positive; then `count` goes up by one.
fn example() -> Sdfg {
    let scale = state(|flow| _ = flow.tasklet(&["a=e.length[j]", "s=by"], "b = a * s", &["b=e.flux[j]"]));
    let inner = graph(&["n", "j"], [("e", edges(Ownership::Owned)), ("by", container(Scalar::I32, ""))], vec![scale]);
    let work = state(|flow| {
        flow.map("cells", "i=0:n", |flow| {
            _ = flow.nested(inner, &["j=i"], &["e=patch.edges", "by=patch.size"], &["e=patch.edges"])
        });
    });
    let count = state(|flow| {
        flow.read_through("seen", "patch.edges");
        flow.tasklet(&["a=seen.count"], "b = a + 1", &["b=patch.edges.count"]);
        // The member is read at the view's own node.
        let [view, member] = ["seen", "seen.count"].map(|name| flow.state.accesses()[&offlow::Name::from(name)][0]);
        let link = flow.state.outgoing(member)[0];
        flow.state.reconnect(link.id, view, link.dst);
        flow.state.remove_node(member);
    });
    let patch =
        structure(Ownership::Owned, &[("size", container(Scalar::I32, "")), ("edges", edges(Ownership::Owned))]);
    let blocks = vec![branch(vec![("patch[0].edges.count > 0", vec![work])]), count];
    let mut sdfg = graph(&["n"], [("patch", patch), ("seen", edges(Ownership::View))], blocks);
    for node in sdfg.body.states_mut().into_iter().flat_map(State::nodes_mut) {
        match &mut node.kind {
            NodeKind::Access(access) if access.data.starts_with("patch.") => access.data = "patch".into(),
            _ => {}
        }
    }
    sdfg.snippets.global.insert("frame".into(), "int n;\n".into());
    sdfg.snippets.init.insert("frame".into(), "n = patch->size;\n".into());
    sdfg
}

fn run(graph: &Graph, target: Target) -> Vec<(String, Vec<f64>)> {
    let mut inputs = Arrays::new();
    for name in ["patch.edges.length", "patch.edges.flux", "patch.edges.unused"] {
        let mut next = (1..).map(f64::from).map(Number::Float);
        inputs.insert(
            name.into(),
            Array::from_fn(Scalar::F64, Layout::row_major(&[3]), || next.next().unwrap()).unwrap(),
        );
    }
    inputs.insert("patch.size".into(), Array::scalar(Scalar::I32, Number::Int(3)));
    inputs.insert("patch.edges.count".into(), Array::scalar(Scalar::I32, Number::Int(5)));
    let mut arguments = Arguments::bind(&graph.signature(), inputs).unwrap();
    graph.compile(&CompileOptions { target, ..CompileOptions::default() }).unwrap().run(&mut arguments, 1).unwrap();
    let mut outputs: Vec<(String, Vec<f64>)> = (arguments.into_outputs().into_iter())
        .map(|(name, array)| (name["patch.edges.".len()..].into(), array.values().map(|value| value.float()).collect()))
        .collect();
    outputs.sort_by(|a, b| a.0.cmp(&b.0));
    outputs
}

#[test]
fn members_go_by_dotted_names_on_every_path() {
    let wanted =
        [("count", &[6.0][..]), ("flux", &[3.0, 6.0, 9.0]), ("length", &[1.0, 2.0, 3.0]), ("unused", &[1.0, 2.0, 3.0])];
    let wanted = wanted.map(|(name, values)| (name.to_owned(), values.to_vec()));
    let mut graph = Graph::from(example());
    assert_eq!(run(&graph, Target::Interpret), wanted);
    assert_eq!(run(&graph, Target::Cpu), wanted);
    graph.offload(&Default::default()).unwrap();
    let saved = Graph::from_bytes(file::to_json(graph.sdfg(), None).unwrap().as_bytes()).unwrap();
    assert_eq!(run(&saved, Target::Interpret), wanted);
}

#[test]
fn other_init_code_on_a_structure_is_refused_by_name() {
    let mut sdfg = example();
    sdfg.snippets.init.insert("frame".into(), "prepare(patch);".into());
    let fault = Graph::from(sdfg).transform(&["flatten-structures".parse().unwrap()], Validation::Each).unwrap_err();
    assert!(fault.fault == Fault::Unsupported && fault.message.contains("`patch`"), "{fault}");
}
