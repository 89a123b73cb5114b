//! Runs many random graphs through the passes or the back ends. `docs/debugging.md` describes it.

use clap::Parser;
use offlow::{Graph, Target, npz};
use offlow_tests::Outcome;
use offlow_tests::random::{Failure, Sample, Stage, check, shrink};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

#[derive(Parser)]
struct Options {
    /// `passes`, `cpu`, `emulated` or `cuda`
    #[arg(value_parser = stage)]
    stage: Stage,
    /// How many graphs
    count: u64,
    /// The seed of the first
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many graphs share one compile
    #[arg(long, default_value_t = 1)]
    batch: u64,
    /// How many threads [default: one for each core]
    #[arg(long)]
    jobs: Option<usize>,
    /// Shrink the first failures of each culprit, and save them here with their inputs
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// How many failures of each culprit to save
    #[arg(long, default_value_t = 2)]
    most: usize,
    /// Print each graph
    #[arg(long)]
    show: bool,
}

fn stage(name: &str) -> Result<Stage, &'static str> {
    if name == "passes" {
        Ok(Stage::Passes)
    } else {
        name.parse::<Target>().map(Stage::Run).map_err(|_| "no such stage")
    }
}

fn main() -> ExitCode {
    offlow::act_as_command(&std::env::args_os().collect::<Vec<_>>());
    // The checks catch a panic and report its message.
    std::panic::set_hook(Box::new(|panic| panic.location().into_iter().for_each(|at| eprintln!("a panic at {at}"))));
    let (options, started) = (Options::parse(), Instant::now());
    let (next, end, culprits) =
        (AtomicU64::new(options.from), options.from + options.count, Mutex::new(BTreeMap::<_, usize>::new()));
    let report = |sample: &Sample, failure: Failure| {
        println!("seed {}: {failure}", sample.seed);
        let count =
            *culprits.lock().unwrap().entry(failure.culprit.clone()).and_modify(|count| *count += 1).or_insert(1);
        if let Some(folder) = options.save.as_ref().filter(|_| count <= options.most) {
            save(&shrink(sample, options.stage, &failure), options.stage, folder)
                .unwrap_or_else(|fault| eprintln!("{fault}"));
        }
    };
    let work = || {
        while let first = next.fetch_add(options.batch, Ordering::Relaxed)
            && first < end
        {
            let mut samples: Vec<_> = (first..end.min(first + options.batch)).map(Sample::new).collect();
            // Alone, each is built as it was in its batch.
            let strategy = samples[0].strategy;
            samples.iter_mut().for_each(|sample| sample.strategy = strategy);
            samples.iter().filter(|_| options.show).for_each(|sample| println!("{}", describe(sample)));
            let together = (samples.len() > 1).then(|| Sample::batch(&samples));
            let outcome = together.as_ref().map(|batch| check(batch, options.stage));
            if matches!(outcome, Some(Ok(()))) {
                continue;
            }
            let failed = samples
                .iter()
                .filter_map(|sample| check(sample, options.stage).err().map(|failure| report(sample, failure)));
            if let (0, Some(batch), Some(Err(failure))) = (failed.count(), together, outcome) {
                report(&batch, Failure { message: format!("only in its batch: {}", failure.message), ..failure });
            }
        }
    };
    let jobs = options.jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| {
        (0..jobs).for_each(|_| {
            _ = std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work).expect("a thread")
        });
    });
    let culprits = culprits.into_inner().unwrap();
    let (failed, seconds) = (culprits.values().sum::<usize>(), started.elapsed().as_secs_f64());
    println!("{} graphs, {failed} failed {culprits:?}, in {seconds:.0} s", options.count);
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn describe(sample: &Sample) -> String {
    let sizes = sample.arguments().map(|arguments| arguments.symbols().clone()).unwrap_or_default();
    format!("{sizes:?}\n{:?}\n{}", sample.offload, Graph::from(sample.sdfg.clone()).text())
}

fn save(sample: &Sample, stage: Stage, folder: &Path) -> Outcome {
    let file = |suffix: &str| folder.join(format!("{}.{suffix}", sample.seed));
    let failure = check(sample, stage).err().map(|failure| failure.to_string()).unwrap_or_default();
    std::fs::create_dir_all(folder)?;
    std::fs::write(file("txt"), format!("{failure}\n{}", describe(sample)))?;
    npz::write(&file("npz"), &sample.inputs)?;
    Ok(Graph::from(sample.sdfg.clone()).save(&file("sdfg"), None)?)
}
