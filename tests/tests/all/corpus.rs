//! The corpus gives its expected results on every target, and after every pass.

use offlow::{CompileOptions, Fault, Gpu, PASSES, Target, Validation};
use offlow_fixtures::Fixture;
use offlow_loops::Strategy;
use offlow_runtime::{Kernel, Kernels, Nvrtc, Toolchain};
use offlow_tests::Outcome;
use offlow_tests::corpus::*;

/// Their millions of elements matter to launches, not to passes.
fn is_small(fixture: &Fixture) -> bool {
    !matches!(fixture.case.name.as_str(), "report_tall_grid" | "report_scratch_per_iteration")
}

fn run(fixture: &Fixture, target: Target) -> Outcome {
    let graph = load(fixture)?;
    let report = check_compiled(&graph, &fixture.case, &options(&graph, &fixture.case, target)?)?;
    if matches!(target, Target::Cuda | Target::Emulated) { check_offloading(&fixture.case, &report) } else { Ok(()) }
}

#[test]
fn the_corpus_is_whole() {
    assert_eq!((offlow_fixtures::cases().len(), offlow_fixtures::all().len()), (98, 257));
}

#[test]
fn on_the_interpreter() {
    let is_worth_its_time = |fixture: &Fixture| is_small(fixture) || fixture.variant == "v2";
    sweep(all().into_iter().filter(is_worth_its_time), |fixture| run(fixture, Target::Interpret));
}

#[test]
fn after_each_pass() {
    sweep(one_of_each_case(0).into_iter().filter(is_small), |fixture| {
        let original = load(fixture)?;
        let mut simplified = original.clone();
        simplified.transform(&["simplify".parse()?], Validation::Never)?;
        // Most passes find more to do in a simplified graph, and those that simplify find nothing there.
        for pass in PASSES.iter().filter(|pass| pass.name != "offload") {
            for start in [&simplified, &original] {
                let mut graph = start.clone();
                match graph.transform(&[pass.step()], Validation::Each) {
                    Err(fault) if fault.fault == Fault::Option => break,
                    Ok(reports) if !reports.iter().any(|report| report.changed) => continue,
                    outcome => outcome?,
                };
                check_interpreted(&graph, &fixture.case).map_err(|fault| format!("after `{}`: {fault}", pass.name))?;
                break;
            }
        }
        Ok(())
    });
}

#[test]
fn on_the_cpu() {
    sweep(one_of_each_case(1), |fixture| run(fixture, Target::Cpu));
}

#[test]
fn on_the_emulator() {
    sweep(one_of_each_case(2), |fixture| run(fixture, Target::Emulated));
}

/// Many strategies give the same code for a small graph, and then the cache spares the compile.
/// The graphs of a case follow each other, and share out the strategies. Large data is slow on the emulator, so each
/// graph of such a case takes only one.
fn with_strategies_forced(graphs: impl Iterator<Item = Fixture>) {
    let order: Vec<_> = all().iter().map(Fixture::to_string).collect();
    sweep(graphs, |fixture| {
        let position = order.iter().position(|name| *name == fixture.to_string()).ok_or("not in the corpus")?;
        let shared_by = if is_small(fixture) { 2 } else { Strategy::FORCED.len() };
        let period = if std::env::var_os("OFFLOW_TEST_ALL").is_some() { 1 } else { shared_by };
        let graph = load(fixture)?;
        let unforced = options(&graph, &fixture.case, Target::Emulated)?;
        Strategy::FORCED.iter().skip(position % period).step_by(period).try_for_each(|strategy| {
            let options = CompileOptions { strategy: Some(strategy.to_string()), ..unforced.clone() };
            let outcome = check_compiled(&graph, &fixture.case, &options);
            outcome.map(drop).map_err(|fault| format!("with {strategy}: {fault}").into())
        })
    });
}

#[test]
fn every_second_graph_with_strategies_forced() {
    with_strategies_forced(all().into_iter().step_by(2));
}

#[test]
fn the_other_graphs_with_strategies_forced() {
    with_strategies_forced(all().into_iter().skip(1).step_by(2));
}

#[test]
fn after_offload() {
    sweep(one_of_each_case(1).into_iter().filter(is_small), |fixture| {
        let mut graph = load(fixture)?;
        graph.offload(&pins(&fixture.case))?;
        check_interpreted(&graph, &fixture.case)
    });
}

/// With symbolic sizes, as `emit` leaves them.
#[test]
#[ignore = "needs NVRTC"]
fn every_emitted_kernel_compiles() {
    Nvrtc::find().unwrap();
    sweep(one_of_each_case(0), |fixture| {
        let (options, folder) = (
            CompileOptions { target: Target::Cuda, offload: pins(&fixture.case), ..Default::default() },
            tempfile::tempdir()?,
        );
        let files = load(fixture)?.emit(&options, folder.path())?.files;
        let file =
            files.iter().find(|file| file.to_string_lossy().ends_with("_kernels.cu")).ok_or("no file of kernels")?;
        let list =
            vec![Kernel { name: fixture.to_string(), source: std::fs::read_to_string(file)?, ..Kernel::default() }];
        Toolchain::default().device_code(&fixture.case.name, &Kernels { list, ..Kernels::default() }, "sm_90")?;
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn on_the_gpu() {
    Gpu::choose(None).unwrap();
    sweep(all(), |fixture| run(fixture, Target::Cuda));
}
