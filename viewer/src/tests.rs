//! Layouts and pictures of every graph that we have.

use crate::layout::measure;
use crate::{Counts, Format, Kind, Layout, Rect, Scene, Theme, render, svg};
use offlow_core::expr::Code;
use offlow_core::graph::{Edge, Jump, NodeKind, Tasklet};
use offlow_core::{Scalar, Sdfg, file};
use offlow_fixtures::Fixture;
use offlow_tests::build::{container, graph, state};
use offlow_tests::{corpus, wild};
use offlow_transforms::{OffloadOptions, offload};

const SLACK: f32 = 0.6;

/// Nothing in a box overlaps anything else in it or leaves it, and every link joins its ends.
fn check_layout(scene: &Scene, layout: &Layout) {
    for (id, element) in scene.elements.iter().enumerate().filter(|(id, _)| layout.spots[*id].is_open) {
        let (room, name) = (layout.spots[id].frame.grown(SLACK), &element.name);
        let mut frames: Vec<_> = element.children.iter().map(|&child| layout.frame(child).unwrap()).collect();
        for (link, route) in element.links.iter().map(|&link| (&scene.links[link], &layout.routes[link])) {
            let meets =
                |element: usize, knot| layout.spots[element].frame.grown(SLACK).holds(Rect { min: knot, max: knot });
            assert!(route.knots.iter().all(|&knot| meets(id, knot)), "a link leaves {name}");
            assert!(meets(link.to.element, route.knots[route.knots.len() - 1]), "a link in {name} misses its target");
            assert!(
                link.from == link.to || meets(link.from.element, route.knots[0]),
                "a link in {name} misses its source"
            );
            frames.extend((!link.label.is_empty()).then(|| Rect::around(route.label, measure::label(link))));
        }
        for (index, &frame) in frames.iter().enumerate() {
            assert!(room.holds(frame), "something leaves {name}");
            assert!(
                !frames[..index].iter().any(|other| other.overlaps(frame.grown(-SLACK))),
                "things in {name} overlap"
            );
        }
    }
}

fn texts(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    document
        .descendants()
        .filter(|node| node.has_tag_name("text"))
        .flat_map(|node| node.text())
        .map(Into::into)
        .collect()
}

fn check(sdfg: &Sdfg) -> Scene {
    let scene = Scene::new(sdfg);
    check_layout(&scene, &Layout::new(&scene, |id| id % 3 == 0));
    let layout = Layout::new(&scene, |_| false);
    check_layout(&scene, &layout);
    let picture = String::from_utf8(render(&scene, &layout, Format::Svg, Theme::Dark).unwrap()).unwrap();
    let shown: std::collections::HashSet<_> = texts(&picture).into_iter().collect();
    assert!(
        scene.elements.iter().flat_map(|element| &element.caption).all(|line| line.is_empty() || shown.contains(line))
    );
    scene
}

#[test]
fn every_corpus_graph_is_drawn_with_no_overlaps() {
    corpus::sweep(corpus::all(), |fixture| {
        check(&file::load(&fixture.graph())?);
        Ok(())
    });
}

#[test]
#[ignore = "needs ../shared/wild"]
fn every_public_graph_is_drawn_with_no_overlaps() {
    for path in wild::files(u64::MAX) {
        println!("{}", path.display());
        check(&file::load(&path).unwrap());
    }
}

#[test]
fn every_kernel_and_copy_of_an_offloaded_graph_has_its_reason() {
    let cases = offlow_fixtures::cases().into_iter().filter(|case| case.name.starts_with("offload_"));
    corpus::sweep(cases.map(|case| case.variant("v2")), |fixture| {
        let mut sdfg = file::load(&fixture.graph())?;
        let offloaded = offload(&mut sdfg, &corpus::pins(&fixture.case))?;
        let mut scene = check(&sdfg);
        scene.explain(&offloaded.explanation);
        let counts = scene.counts();
        assert!(counts.kernels > 0);
        assert_eq!(
            scene.elements.iter().filter(|element| element.is_kernel && !element.reason.is_empty()).count(),
            counts.kernels
        );
        assert_eq!(scene.links.iter().filter(|link| !link.reason.is_empty()).count(), counts.copies);
        Ok(())
    });
}

#[test]
fn a_graph_for_the_host_has_no_kernels_or_copies() {
    let mut sdfg = file::load(&Fixture::named("offload_pinned_in_time_loop").graph()).unwrap();
    assert_eq!(Scene::new(&sdfg).counts(), Counts::default());
    offload(&mut sdfg, &OffloadOptions::default()).unwrap();
    assert_eq!(Scene::new(&sdfg).counts(), Counts { kernels: 3, copies: 3 });
}

fn with_tasklet(code: &str) -> Sdfg {
    let tasklet = NodeKind::Tasklet(Tasklet::new("odd", Code::Cpp(code.into())));
    let fill = state(|flow| _ = flow.map("all", "i=0:4", |flow| _ = flow.node(tasklet, &["a=A[i]"], &["b=A[i]"])));
    graph(&[], [("A", container(Scalar::F64, "4"))], vec![fill])
}

#[test]
fn markup_in_a_tasklet_stays_text() {
    let code = r#"b = a < 1 && "</text>\"" > 'x'; // ]]> é"#;
    let sdfg = with_tasklet(&format!("{code}\n\u{1}\u{ffff}"));
    assert!(texts(&svg(&sdfg, Theme::Light)).contains(&code.into()));
    let scene = Scene::new(&sdfg);
    let dot =
        String::from_utf8(render(&scene, &Layout::new(&scene, |_| false), Format::Dot, Theme::Light).unwrap()).unwrap();
    assert!(dot.contains(r#"label="b = a < 1 && \"</text>\\\"\" > 'x';"#), "{dot}");
}

#[test]
fn cycles_and_broken_scopes_are_drawn() {
    let mut sdfg = with_tasklet("b = a;");
    let only = sdfg.body.start.unwrap();
    sdfg.body.blocks.add_edge(only, only, Jump::default());
    let state = sdfg.body.states_mut().remove(0);
    let order = state.topological_order().unwrap();
    state.add_edge(order[order.len() - 1], order[0], Edge::default());
    let kinds: Vec<_> = check(&sdfg).elements.iter().map(|element| element.kind).collect();
    assert!(kinds.contains(&Kind::Entry) && kinds.contains(&Kind::Exit) && !kinds.contains(&Kind::Map));
    check(&Sdfg::new("empty"));
}

#[test]
fn a_long_run_of_states_folds_into_columns() {
    let states = (0..200).map(|_| state(|flow| _ = flow.tasklet(&["a=A[0]"], "b = a", &["b=A[1]"]))).collect();
    let scene = check(&graph(&[], [("A", container(Scalar::F64, "4"))], states));
    let size = Layout::new(&scene, |_| false).bounds().size();
    assert!((0.7..2.0).contains(&(size.x / size.y)), "{size:?}");
}

#[cfg(feature = "png")]
#[test]
fn a_png_file_has_the_colours_of_its_theme() {
    let scene = Scene::new(&with_tasklet("b = a;"));
    let bytes = render(&scene, &Layout::new(&scene, |_| false), Format::Png, Theme::Dark).unwrap();
    let mut reader = png::Decoder::new(std::io::Cursor::new(bytes)).read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut pixels).unwrap();
    let palette = Theme::Dark.palette();
    for colour in [palette.background, palette.paper, palette.host, palette.ink] {
        assert!(pixels.chunks(4).any(|pixel| pixel[..3] == colour.0), "no pixel is {colour}");
    }
}
