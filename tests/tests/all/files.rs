//! Reading and writing graph files, as people really keep them and as they really break.

use offlow::{Fault, Generation, Graph};
use offlow_core::file;
use offlow_fixtures::Fixture;
use offlow_tests::corpus::{self, check_interpreted, load, sweep};
use offlow_tests::{Outcome, wild};
use serde_json::{Value, json};
use std::io::Write;

fn plain(case: &str) -> String {
    file::to_json(load(&Fixture::named(case)).unwrap().sdfg(), None).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn rewritten(graph: &Graph, generation: Option<Generation>) -> Outcome<Graph> {
    Ok(Graph::from_bytes(file::to_json(graph.sdfg(), generation)?.as_bytes())?)
}

fn check_same(old: &Graph, new: &Graph) -> Outcome {
    old.diff(new).first().map_or(Ok(()), |difference| Err(difference.to_string().into()))
}

#[test]
fn saving_changes_nothing() {
    sweep(corpus::all(), |fixture| load(fixture).and_then(|graph| check_same(&graph, &rewritten(&graph, None)?)));
}

#[test]
fn a_graph_means_the_same_in_the_other_generation() {
    sweep(corpus::one_of_each_case(0), |fixture| {
        let other = if fixture.variant == "v1" { Generation::Dace2 } else { Generation::Dace1 };
        let converted = rewritten(&load(fixture)?, Some(other))?;
        assert_eq!((converted.validate(), converted.sdfg().generation), (vec![], other));
        let options = corpus::options(&converted, &fixture.case, offlow::Target::Cpu)?;
        // As state machines, the largest cases take more jumps than the interpreter is allowed.
        match options.constants.values().any(|size| *size > 10_000) {
            true => corpus::check_compiled(&converted, &fixture.case, &options).map(drop),
            false => check_interpreted(&converted, &fixture.case),
        }
    });
}

#[test]
fn an_offloaded_graph_survives_its_file() {
    sweep(corpus::spread(4, 1), |fixture| {
        let mut graph = load(fixture)?;
        graph.offload(&corpus::pins(&fixture.case))?;
        let saved = rewritten(&graph, None)?;
        assert_eq!(saved.validate(), []);
        check_interpreted(&saved, &fixture.case)
    });
}

#[test]
fn the_suffix_picks_the_compression_and_the_bytes_never_vary() {
    let (folder, mut graph) = (tempfile::tempdir().unwrap(), load(&Fixture::named("offload_levmask")).unwrap());
    graph.offload(&Default::default()).unwrap();
    for (name, start) in [("a.sdfg", &b"{"[..]), ("é b.sdfgz", b"\x1f\x8b"), ("c.sdfg.zst", b"\x28\xb5\x2f\xfd")] {
        let path = folder.path().join(name);
        let [first, second] =
            [(); 2].map(|()| graph.save(&path, None).map(|()| std::fs::read(&path).unwrap()).unwrap());
        assert!(first.starts_with(start) && first == second, "{name}");
        check_same(&graph, &Graph::load(&path).unwrap()).unwrap();
    }
}

#[test]
fn unknown_attributes_and_nodes_survive() {
    let mut root: Value = serde_json::from_str(&plain("offload_levmask")).unwrap();
    let state = &mut root["nodes"][1];
    state["attributes"]["colour"] = json!({"red": [1, 2.5]});
    state["nodes"][1]["attributes"]["cost"] = json!(7);
    state["nodes"][1]["shown"] = json!(true);
    let stranger = json!({"type": "LibraryNode", "classpath": "my.Timer", "attributes": {"label": "t", "unit": "ms"}});
    state["nodes"].as_array_mut().unwrap().push(stranger);
    let sdfg = file::from_bytes(root.to_string().as_bytes()).unwrap();
    for generation in [Generation::Dace1, Generation::Dace2] {
        let text = file::to_json(&sdfg, Some(generation)).unwrap();
        for part in [r#""colour":{"red":[1,2.5]}"#, r#""cost":7"#, r#""shown":true"#, r#""unit":"ms""#, r#""my.Timer""#]
        {
            assert!(text.contains(part), "{part} is lost for {generation:?}");
        }
    }
}

#[test]
fn encodings_and_layers_do_not_matter() {
    let text = plain("offload_levmask");
    let mut sorted: Value = serde_json::from_str(&text).unwrap();
    sorted.sort_all_objects();
    let windows = format!("\u{feff}{sorted:#}\n").replace('\n', "\r\n");
    let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let clean = Graph::from_bytes(text.as_bytes()).unwrap();
    for bytes in
        [windows.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), gzip(&gzip(text.as_bytes()))]
    {
        check_same(&clean, &Graph::from_bytes(&bytes).unwrap()).unwrap();
    }
}

#[test]
fn what_is_no_graph_is_called_by_its_name() {
    let text = plain("offload_levmask");
    let (packed, deep) = (gzip(text.as_bytes()), format!("{{\"a\":{}", "[".repeat(100_000)));
    let cases: [(&[u8], &str); 9] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"\x80\x04\x95dace", "pickle"),
        (b"{\"cells\": []}", "not an SDFG"),
        (&text.as_bytes()[..text.len() / 2], "truncated"),
        (&packed[..packed.len() / 2], "truncated"),
        (&(0..6).fold(packed.clone(), |bytes, _| gzip(&bytes)), "times over"),
        (deep.as_bytes(), "levels deep"),
    ];
    for (bytes, cause) in cases {
        let fault = Graph::from_bytes(bytes).unwrap_err();
        assert!(fault.fault == Fault::Format && fault.message.contains(cause), "{cause}: {fault}");
    }
}

fn pointers(value: &Value, path: &str, all: &mut Vec<String>) {
    all.push(path.into());
    match value {
        Value::Array(items) => {
            items.iter().zip(0..).for_each(|(item, at)| pointers(item, &format!("{path}/{at}"), all))
        }
        Value::Object(entries) => entries.iter().for_each(|(key, item)| pointers(item, &format!("{path}/{key}"), all)),
        _ => {}
    }
}

/// `OFFLOW_FUZZ_ROUNDS` lengthens the run.
#[test]
fn damaged_graphs_never_panic() {
    let rounds = std::env::var("OFFLOW_FUZZ_ROUNDS").map_or(150, |rounds| rounds.parse().unwrap());
    let strange =
        json!([null, true, -1, 0, 1e300, "", "0", "1", "2", "-1", "IN_x", "9223372036854775807", "1/0", "a.b", [], {}]);
    let cases = ["nested_symbols", "views", "structure", "library_nodes", "stream_filter", "constants", "do_while"];
    let (mut seed, mut loaded) = (1_u64, 0);
    let mut below = |count: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % count
    };
    for case in cases {
        let (clean, mut places): (Value, _) =
            (serde_json::from_str(&plain(&format!("feature_{case}"))).unwrap(), vec![]);
        pointers(&clean, "", &mut places);
        places.retain(|place| !place.contains("debuginfo") && !place.contains("scope_dict"));
        for _ in 0..rounds {
            let (mut damaged, place) = (clean.clone(), &places[below(places.len())]);
            // A value from the same kind of place gets past the reader, and into the graph.
            let key = place.rsplit('/').next().unwrap();
            let alike: Vec<_> = places.iter().filter(|other| other.ends_with(&format!("/{key}"))).collect();
            let value = match below(3) {
                0 => &strange[below(16)],
                _ => clean.pointer(alike.get(below(alike.len().max(1))).unwrap_or(&place)).unwrap(),
            };
            *damaged.pointer_mut(place).unwrap() = value.clone();
            let exercise = || {
                let mut graph = Graph::from_bytes(damaged.to_string().as_bytes()).ok()?;
                let _ = (graph.text(), graph.races(), graph.summary(), graph.signature());
                let _ = [Generation::Dace1, Generation::Dace2].map(|generation| rewritten(&graph, Some(generation)));
                Some(graph.offload(&Default::default()).is_ok())
            };
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(exercise));
            loaded += usize::from(outcome.unwrap_or_else(|_| panic!("{case}: {place} = {value}")).is_some());
        }
    }
    assert!(loaded > rounds * cases.len() / 2, "only {loaded} damaged graphs were read");
}

#[test]
#[ignore = "needs ../shared/wild"]
fn public_graphs_load_and_survive_saving() {
    for path in wild::files(1 << 20) {
        let graph = Graph::load(&path).unwrap();
        let saved = rewritten(&graph, None).unwrap();
        // DaCe 2's previews passed windows to nested graphs, which saving spells out as views.
        if graph.sdfg().generation == Generation::Dace1 || !graph.text().contains(" windows") {
            check_same(&graph, &saved).unwrap_or_else(|difference| panic!("{}: {difference}", path.display()));
        }
        assert_eq!(saved.summary().counts["tasklets"], graph.summary().counts["tasklets"]);
        let faults: Vec<_> = saved.validate().into_iter().filter(|fault| fault.fault != Fault::Placement).collect();
        match path.ends_with("gt4py_invalid.sdfgz") {
            true => assert!(faults[0].message.contains("_from_second` names no container of the nested graph")),
            false => assert_eq!(faults, [], "{}", path.display()),
        }
    }
}
