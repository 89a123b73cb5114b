//! Graphs from indented text, for the tests of passes. Text that does not parse is a panic.
//!
//! ```text
//! in A: float64[N, M]          an argument; `tmp` declares a transient, and `sym` a symbol
//! for i in 0..N step 2:        the end is exclusive, also when the step is negative
//!   if i > 0:                  with `elif`, `else`, `while`, `break` and `continue`
//!     A[i, 0] = A[i - 1, 1]    a state; a scalar is `s[0]`; `+=` is a conflict-resolving write
//!   k = i + 1                  sets a symbol
//! map i=0:N, j=0:M | A[i, j] = 0.0
//! ```
//! Statements joined by `;` share a state. The sizes `N`, `M` and `K` need no declaration.

use crate::build::*;
use offlow_core::graph::{Block, BlockKind, Loop, LoopTest, NodeKind, State};
use offlow_core::{Expr, Scalar, Sdfg};
use offlow_runtime::{Arguments, Array, Arrays, InterpretOptions, Number, compare, interpret_with};
use offlow_transforms::{PassReport, Validation, run_passes};
use std::collections::VecDeque;

/// The values of `N`, `M` and `K` that passes are checked with.
const SIZES: [[i64; 3]; 3] = [[7, 5, 3], [4, 9, 6], [1, 1, 1]];

pub fn program(text: &str) -> Sdfg {
    let mut sdfg = graph(&["N", "M", "K"], [], vec![]);
    let mut lines = VecDeque::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let Some((kind @ ("in" | "tmp" | "sym"), rest)) = line.trim().split_once(' ') else {
            lines.push_back((line.len() - line.trim_start().len(), line.trim()));
            continue;
        };
        let (names, declared) = rest.split_once(": ").expect("NAMES: TYPE");
        let (dtype, shape) = declared.trim_end_matches(']').split_once('[').unwrap_or((declared, ""));
        let dtype: Scalar = dtype.parse().expect("a type");
        for name in names.split(", ") {
            match kind {
                "sym" => _ = sdfg.symbols.insert(name.into(), dtype.into()),
                "in" => _ = sdfg.containers.insert(name.into(), container(dtype, shape)),
                _ => _ = sdfg.containers.insert(name.into(), container(dtype, shape).transient()),
            }
        }
    }
    sdfg.body = sequence(blocks(&mut lines));
    sdfg
}

fn blocks(lines: &mut VecDeque<(usize, &str)>) -> Vec<Block> {
    let depth = lines.front().map_or(0, |(depth, _)| *depth);
    let mut found = vec![];
    while let Some((_, line)) = lines.pop_front_if(|(own, _)| *own == depth) {
        found.push(match line.trim_end_matches(':').split_once(' ').unwrap_or((line, "")) {
            ("break", _) => Block::new("break", BlockKind::Break),
            ("continue", _) => Block::new("continue", BlockKind::Continue),
            ("for", header) => {
                let (variable, range) = header.split_once(" in ").expect("NAME in RANGE");
                let (range, step) = range.split_once(" step ").unwrap_or((range, "1"));
                let ((start, end), step) = (range.split_once("..").expect("START..END"), step.parse().expect("a step"));
                count(
                    variable,
                    start,
                    &format!("{variable} {} {end}", if step < 0 { '>' } else { '<' }),
                    step,
                    blocks(lines),
                )
            }
            ("while", condition) => {
                let (condition, body) = (expr(condition), sequence(blocks(lines)));
                let repeated =
                    Loop { variable: None, init: vec![], condition, update: vec![], test: LoopTest::First, body };
                Block::new("while", BlockKind::Loop(Box::new(repeated)))
            }
            ("if", condition) => {
                let mut arms = vec![(condition, blocks(lines))];
                while let Some((_, line)) = lines.pop_front_if(|(own, line)| *own == depth && line.starts_with("el")) {
                    arms.push((line["else".len()..].trim_matches([' ', ':']), blocks(lines)));
                }
                branch(arms)
            }
            (name, value) if !name.contains('[') && value.starts_with("= ") => assign(name, &value[2..]),
            _ => state(|flow| line.split("; ").for_each(|statement| work(flow, statement))),
        });
    }
    found
}

fn work(flow: &mut Flow, statement: &str) {
    if let Some((params, inner)) = statement.strip_prefix("map ").and_then(|rest| rest.split_once(" | ")) {
        let label = inner.rsplit(" | ").next().and_then(|last| last.split('[').next()).unwrap_or_default();
        flow.map(&format!("{label}_{}", params.split('=').next().unwrap_or_default()), params, |flow| {
            work(flow, inner)
        });
        return;
    }
    let (target, value) = statement.split_once("= ").expect("TARGET = VALUE");
    let (mut value, mut inputs) = (expr(value), vec![]);
    value.rewrite(&mut |part| {
        if let Expr::Index(..) = part {
            inputs.push(format!("in{}={part}", inputs.len()));
            *part = Expr::name(format!("in{}", inputs.len() - 1));
        }
    });
    flow.tasklet(&inputs, &format!("result = {value}"), &[format!("result={target}")]);
}

/// Runs passes, which spaces separate, and checks that the graph stays valid and computes what it did.
#[track_caller]
pub fn checked(original: &Sdfg, passes: &str) -> (Sdfg, Vec<PassReport>) {
    let text = offlow_core::text::render;
    assert_eq!(offlow_core::validate::validate(original), [], "{}", text(original));
    let mut sdfg = original.clone();
    let steps: Vec<_> = passes.split(' ').map(|pass| pass.parse().expect("a pass")).collect();
    let reports =
        run_passes(&mut sdfg, &steps, Validation::Each).unwrap_or_else(|fault| panic!("{fault}\n{}", text(&sdfg)));
    for (seed, sizes) in (0..).zip(SIZES) {
        let run = |graph: &Sdfg, backward_maps| {
            let size = |(name, size): (&str, i64)| (name.into(), Array::scalar(Scalar::I64, Number::Int(size)));
            let given: Arrays = ["N", "M", "K"].into_iter().zip(sizes).map(size).collect();
            let mut arguments = Arguments::made_up(&graph.signature(), given, seed)?;
            interpret_with(
                graph,
                &mut arguments,
                InterpretOptions { zeroed_transients: false, backward_maps, repeat_limit: Some(100_000) },
            )?;
            Ok::<_, offlow::Diagnostic>(arguments.into_outputs())
        };
        let expected = run(original, false).unwrap_or_else(|fault| panic!("{fault}\n{}", text(original)));
        for backward_maps in [true, false] {
            let actual = run(&sdfg, backward_maps).map_err(|fault| fault.to_string());
            let outcome =
                actual.and_then(|actual| compare(&actual, &expected, |_| 1e-6).map_err(|fault| fault.to_string()));
            outcome.unwrap_or_else(|fault| {
                panic!("at sizes {sizes:?}: {fault}\n{}\nbecame\n{}", text(original), text(&sdfg))
            });
        }
    }
    (sdfg, reports)
}

/// The loops, maps and library nodes, such as `for t { map i,j }`. Branches and nested graphs do not show.
pub fn nesting(sdfg: &Sdfg) -> String {
    fn holding(head: String, inner: Vec<String>) -> String {
        if inner.is_empty() { head } else { format!("{head} {{ {} }}", inner.join("; ")) }
    }
    fn of_region(region: &offlow_core::graph::Region) -> Vec<String> {
        let of_block = |block: &Block| {
            let inner: Vec<_> = block.regions().into_iter().flat_map(of_region).collect();
            match &block.kind {
                BlockKind::State(state) => of_scope(state, None),
                BlockKind::Loop(repeated) => {
                    vec![holding(
                        repeated.variable.as_ref().map_or("while".into(), |name| format!("for {name}")),
                        inner,
                    )]
                }
                _ => inner,
            }
        };
        region.forward_order().into_iter().flat_map(|id| of_block(&region.blocks[id])).collect()
    }
    fn of_scope(state: &State, scope: Option<offlow_core::graph::NodeId>) -> Vec<String> {
        let of_node = |&id| match &state[id].kind {
            NodeKind::MapEntry(map) => {
                let params: Vec<_> = map.params.iter().map(|(name, _)| name.as_str()).collect();
                vec![holding(format!("map {}", params.join(",")), of_scope(state, Some(id)))]
            }
            NodeKind::Nested(nested) => of_region(&nested.sdfg.body),
            NodeKind::Library(library) => vec![<&str>::from(&library.op).to_lowercase()],
            _ => vec![],
        };
        state.scopes().expect("a valid state").members(scope).iter().flat_map(of_node).collect()
    }
    of_region(&sdfg.body).join("; ")
}

/// All that the passes gave as reasons.
pub fn reasons(reports: &[PassReport]) -> String {
    reports.iter().flat_map(|report| report.notes.declined.clone()).collect::<Vec<_>>().join("\n")
}
