//! Compares a sample with itself: through files, after passes, and on the back ends.

use super::{Dice, Sample};
use crate::Outcome;
use offlow::{Arrays, CompileOptions, Fault, Generation, Graph, PASSES, Step, Target, Toolchain, Validation};
use offlow_core::{Sdfg, file};
use offlow_runtime::{InterpretOptions, compare, interpret_with};
use std::panic::{AssertUnwindSafe, catch_unwind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Saving and loading, every pass, and offload, each followed by the interpreter.
    Passes,
    Run(Target),
}

#[derive(Debug)]
pub struct Failure {
    /// A pass, a target, or `generator` if the sample itself is unsound.
    pub culprit: String,
    pub message: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.culprit, self.message)
    }
}

fn blame<T>(culprit: impl ToString, work: impl FnOnce() -> Outcome<T>) -> Result<T, Failure> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("panicked: {}", text.unwrap_or_default()).into())
    });
    outcome.map_err(|fault| Failure { culprit: culprit.to_string(), message: fault.to_string() })
}

impl Sample {
    /// Sizes may be compiled in.
    pub fn options(&self, target: Target) -> Outcome<CompileOptions> {
        let mut dice = Dice::new(!self.seed);
        Ok(CompileOptions {
            target,
            offload: self.offload.clone(),
            strict_fp: dice.chance(10),
            strategy: self.strategy.map(String::from),
            constants: if dice.chance(65) { self.arguments()?.symbols().clone() } else { Default::default() },
            toolchain: Toolchain { use_cache: false, ..Toolchain::default() },
            ..CompileOptions::default()
        })
    }

    fn interpreted(&self, sdfg: &Sdfg, backward_maps: bool, zeroed_transients: bool) -> Outcome<Arrays> {
        let mut arguments = self.arguments()?;
        interpret_with(
            sdfg,
            &mut arguments,
            InterpretOptions { backward_maps, zeroed_transients, repeat_limit: Some(5_000_000) },
        )?;
        Ok(arguments.into_outputs())
    }

    /// The results, provided that they depend neither on the order of maps nor on memory that nothing wrote.
    pub(super) fn expected(&self) -> Result<Arrays, Failure> {
        blame("generator", || {
            offlow_core::validate::validate(&self.sdfg).into_iter().next().map_or(Ok(()), Err)?;
            let expected = self.interpreted(&self.sdfg, false, false)?;
            exactly(&self.interpreted(&self.sdfg, true, true)?, &expected).map(|()| expected)
        })
    }

    fn agrees(&self, graph: &Graph, expected: &Arrays) -> Outcome {
        exactly(&self.interpreted(graph.sdfg(), true, false)?, expected)
    }

    /// Runs the steps in turn, with the interpreter after each one that changes the graph.
    fn through(&self, mut graph: Graph, steps: &[Step], expected: &Arrays) -> Result<Graph, Failure> {
        for step in steps {
            blame(step.pass.name, || match graph.transform(std::slice::from_ref(step), Validation::Each) {
                Ok(reports) if reports.iter().any(|report| report.changed) => self.agrees(&graph, expected),
                // It needs options, or declines the graph.
                Err(fault) if fault.fault != Fault::Option => Err(fault.into()),
                _ => Ok(()),
            })?;
        }
        Ok(graph)
    }
}

fn exactly(actual: &Arrays, expected: &Arrays) -> Outcome {
    compare(actual, expected, |_| 0.0).map_err(|mismatch| mismatch.to_string().into())
}

fn saved_and_loaded(graph: &Graph, generation: Generation) -> Outcome<Graph> {
    Ok(Graph::from_bytes(file::to_json(graph.sdfg(), Some(generation))?.as_bytes())?)
}

/// Checks a pipeline of the caller's, as [`Stage::Passes`] checks the catalogue.
pub fn check_pipeline(sample: &Sample, steps: &[Step]) -> Result<(), Failure> {
    sample.through(sample.sdfg.clone().into(), steps, &sample.expected()?).map(drop)
}

pub fn check(sample: &Sample, stage: Stage) -> Result<(), Failure> {
    match stage {
        Stage::Passes => {
            check_passes(sample, sample.sdfg.clone().into(), &sample.expected()?, &mut Dice::new(!sample.seed))
        }
        Stage::Run(target) => check_build(sample, &blame("generator", || sample.options(target))?),
    }
}

/// Checks a build with options of the caller's, as [`Stage::Run`] checks one with the sample's own.
pub fn check_build(sample: &Sample, options: &CompileOptions) -> Result<(), Failure> {
    let expected = sample.expected()?;
    let strategy = options.strategy.as_ref().map(|strategy| format!(" with {strategy}")).unwrap_or_default();
    blame(format!("{}{strategy}", options.target), || {
        let mut arguments = sample.arguments()?;
        // The second run meets what the first left in temporary memory.
        Graph::from(sample.sdfg.clone()).compile(options)?.run(&mut arguments, 2)?;
        exactly(&arguments.into_outputs(), &expected)
    })
}

fn check_passes(sample: &Sample, original: Graph, expected: &Arrays, dice: &mut Dice) -> Result<(), Failure> {
    let generation = *dice.pick(&[Generation::Dace1, Generation::Dace2]);
    let loaded = blame(format!("saving for {generation:?}"), || {
        let loaded = saved_and_loaded(&original, generation)?;
        loaded.validate().into_iter().next().map_or(Ok(()), Err)?;
        sample.agrees(&loaded, expected).map(|()| loaded)
    })?;
    let start = if dice.chance(35) { loaded } else { original };

    let is_placement = |name: &str| ["offload", "place-work", "place-data"].contains(&name);
    let passes = dice.shuffled(PASSES.iter().filter(|pass| !is_placement(pass.name)));
    let steps: Vec<_> = passes.into_iter().map(|pass| with_options(pass.step(), sample, dice)).collect();
    sample.through(start.clone(), &steps, expected)?;

    let mut offloaded = start;
    blame("offload", || {
        offloaded.offload(&sample.offload)?;
        sample.agrees(&offloaded, expected)
    })?;
    blame("saving the offloaded graph", || {
        let loaded = saved_and_loaded(&offloaded, generation)?;
        loaded.validate().into_iter().next().map_or(Ok(()), Err)?;
        sample.agrees(&loaded, expected)
    })
}

fn with_options(step: Step, sample: &Sample, dice: &mut Dice) -> Step {
    match step.pass.name {
        "specialize" => match sample.inputs.get("N").and_then(offlow::Array::only_value).filter(|_| dice.chance(30)) {
            Some(size) => step.with("N", size),
            None => step,
        },
        _ => step,
    }
}

/// The smallest form of a failing sample in which the same culprit still fails.
pub fn shrink(sample: &Sample, stage: Stage, failure: &Failure) -> Sample {
    let opening = |message: &str| message.chars().filter(char::is_ascii_lowercase).take(4).collect::<String>();
    let kind = |failure: &Failure| {
        (
            failure.culprit.clone(),
            if failure.message.contains(" differs in ") { String::new() } else { opening(&failure.message) },
        )
    };
    let with = |sdfg: &Sdfg| {
        let (mut smaller, labels) = (Sample { sdfg: sdfg.clone(), ..sample.clone() }, super::map_labels(sdfg));
        smaller.offload.host_maps.retain(|label| labels.contains(label));
        smaller.offload.host_data.retain(|name| sdfg.containers.contains_key(name));
        smaller.offload.device_data.retain(|name| sdfg.containers.contains_key(name));
        smaller
    };
    let fails = |sdfg: &Sdfg| Ok(check(&with(sdfg), stage).is_err_and(|found| kind(&found) == kind(failure)));
    offlow_transforms::reduce(&sample.sdfg, fails).map_or_else(|_| sample.clone(), |sdfg| with(&sdfg))
}
