//! Runs checks over the corpus.
//!
//! `OFFLOW_TEST_ALL=1` widens every spread to all graphs. `OFFLOW_TEST_ONLY=a,b` keeps the graphs whose
//! `case/variant` holds one of these words.

use crate::Outcome;
use offlow::{Arguments, CompileOptions, Graph, Name, OffloadOptions, Report, Target, npz};
use offlow_fixtures::{Case, Fixture};
use offlow_runtime::{InterpretOptions, compare, interpret_with};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Every graph.
pub fn all() -> Vec<Fixture> {
    spread(1, 0)
}

/// The graphs of which each case has one: which one turns with the case and with `turn`.
pub fn one_of_each_case(turn: usize) -> Vec<Fixture> {
    let cases = offlow_fixtures::cases().into_iter().enumerate();
    chosen(cases.flat_map(|(position, case)| {
        let fixtures = case.fixtures();
        let picked = (position + turn) % fixtures.len();
        fixtures.into_iter().enumerate().map(move |(variant, fixture)| (variant == picked, fixture))
    }))
}

/// One graph in `period`. Different turns take different graphs.
pub fn spread(period: usize, turn: usize) -> Vec<Fixture> {
    let fixtures = offlow_fixtures::all().into_iter().enumerate();
    chosen(fixtures.map(|(position, fixture)| ((position + turn).is_multiple_of(period), fixture)))
}

fn chosen(fixtures: impl Iterator<Item = (bool, Fixture)>) -> Vec<Fixture> {
    let (only, everything) = (std::env::var("OFFLOW_TEST_ONLY").ok(), std::env::var_os("OFFLOW_TEST_ALL").is_some());
    let is_wanted = |(is_picked, fixture): &(bool, Fixture)| match &only {
        Some(words) => words.split(',').any(|word| fixture.to_string().contains(word)),
        None => everything || *is_picked,
    };
    fixtures.filter(is_wanted).map(|(_, fixture)| fixture).collect()
}

/// Checks every graph, and then fails with all that went wrong.
pub fn sweep(fixtures: impl IntoIterator<Item = Fixture>, check: impl Fn(&Fixture) -> Outcome) {
    let failure = |fixture: Fixture| {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&fixture))).unwrap_or_else(|_| Err("panicked".into()));
        outcome.err().map(|fault| format!("{fixture}: {fault}"))
    };
    let failures: Vec<_> = fixtures.into_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} graphs failed:\n{}", failures.len(), failures.join("\n"));
}

pub fn load(fixture: &Fixture) -> Outcome<Graph> {
    Ok(Graph::load(&fixture.graph())?)
}

/// The options that pin what the case wants pinned.
pub fn pins(case: &Case) -> OffloadOptions {
    let names = |names: &[String]| names.iter().map(Name::from).collect();
    OffloadOptions { host_maps: names(&case.host_maps), host_data: names(&case.host_data), ..OffloadOptions::default() }
}

pub fn arguments(graph: &Graph, case: &Case) -> Outcome<Arguments> {
    Ok(Arguments::bind(&graph.signature(), npz::read(&case.inputs())?)?)
}

pub fn check_results(arguments: Arguments, case: &Case) -> Outcome {
    let outcome = compare(&arguments.into_outputs(), &npz::read(&case.expected())?, |_| case.tolerance);
    outcome.map_err(|mismatch| mismatch.to_string().into())
}

/// Interprets a graph, which may be a changed form of the case's, with its maps running backwards.
pub fn check_interpreted(graph: &Graph, case: &Case) -> Outcome {
    let mut arguments = arguments(graph, case)?;
    interpret_with(
        graph.sdfg(),
        &mut arguments,
        InterpretOptions { backward_maps: true, zeroed_transients: false, repeat_limit: Some(100_000_000) },
    )?;
    check_results(arguments, case)
}

/// The options of `offlow run`: the case's pins, and its sizes compiled in.
pub fn options(graph: &Graph, case: &Case, target: Target) -> Outcome<CompileOptions> {
    let constants = arguments(graph, case)?.symbols().clone();
    Ok(CompileOptions { target, offload: pins(case), constants, ..CompileOptions::default() })
}

pub fn check_compiled(graph: &Graph, case: &Case, options: &CompileOptions) -> Outcome<Report> {
    let mut arguments = arguments(graph, case)?;
    let report = graph.compile(options)?.run(&mut arguments, 1)?;
    check_results(arguments, case).map(|()| report)
}

/// Right values are not enough: maps run on the device, pins hold, and copies are few.
pub fn check_offloading(case: &Case, report: &Report) -> Outcome {
    /// More than any case needs: beyond this, a host loop is walking a device array.
    const MOST_SCALAR_COPIES: u64 = 1000;
    let has_maps =
        || Ok::<_, offlow::Diagnostic>(Graph::load(&case.variant("v2").graph())?.summary().counts["maps"] > 0);
    if report.launches == 0 && !case.name.starts_with("feature_") && has_maps()? {
        return Err("nothing ran on the device".into());
    }
    if let Some(moved) = case.host_maps.iter().find(|label| !report.host_maps.contains(label)) {
        return Err(format!("the pinned map `{moved}` did not run on the host").into());
    }
    if case.max_copies.is_some_and(|most| report.array_copies > most) || report.scalar_copies > MOST_SCALAR_COPIES {
        let Report { array_copies, scalar_copies, .. } = report;
        return Err(format!("{array_copies} array copies and {scalar_copies} scalar copies are too many").into());
    }
    Ok(())
}
