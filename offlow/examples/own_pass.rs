// A pass of your own, run before offload: `cargo run -p offlow --example own_pass -- IN.sdfgz OUT.sdfgz`

use offlow::passes::graph::NodeKind;
use offlow::passes::{Expr, Notes, Options, Pass, Sdfg};
use offlow::{Graph, Result, Validation};

const PIN_SMALL_MAPS: Pass = Pass {
    name: "pin-small-maps",
    summary: "Pins to the host the outermost maps that have few iterations",
    options: &[("most", "the most iterations that count as few (default 64)")],
    run: pin_small_maps,
};

/// Returns whether the graph changed.
fn pin_small_maps(sdfg: &mut Sdfg, options: &Options, notes: &mut Notes) -> Result<bool> {
    let most: i64 = options.value("most")?.unwrap_or(64);
    let mut changed = false;
    for state in sdfg.body.states_mut() {
        for &id in state.scopes()?.members(None) {
            let NodeKind::MapEntry(map) = &mut state[id].kind else { continue };
            let iterations = Expr::product(map.params.iter().map(|(_, range)| range.size()));
            if iterations.as_int().is_some_and(|count| count <= most) {
                changed |= !std::mem::replace(&mut map.host_map, true);
            } else {
                notes.decline(format!("map `{}` has {iterations} iterations", map.label));
            }
        }
    }
    Ok(changed)
}

fn main() -> Result<()> {
    let paths: Vec<std::path::PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    let [input, output] = &paths[..] else {
        eprintln!("usage: own_pass IN OUT");
        std::process::exit(2);
    };
    let mut graph = Graph::load(input)?;
    let steps = [PIN_SMALL_MAPS.step().with("most", 16), "offload".parse()?];
    for report in graph.transform(&steps, Validation::Each)? {
        println!("{report}");
    }
    graph.save(output, None)
}
