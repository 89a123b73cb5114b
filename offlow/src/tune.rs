//! Searches for the fastest kernel strategy on the caller's own inputs, and remembers it for later builds.

use crate::generate::forced_strategy;
use crate::program::resolve;
use crate::shell::{Cache, verify};
use crate::{Arguments, Arrays, Build, CompileOptions, Diagnostic, Fault, Graph, Result, Target};
use offlow_loops::Strategy;
use offlow_runtime::{Backend, Sources};
use std::collections::HashSet;

/// The choices that are tried, one key at a time. Those that change most come first.
const SEARCH: [(&str, &[&str]); 8] = [
    ("resident", &["true", "false"]),
    ("gather", &["true", "false"]),
    ("steps", &["0", "1", "2", "3", "4", "6"]),
    ("team", &["thread", "8", "32", "block"]),
    ("bins", &["true", "false"]),
    ("rows", &["1", "2", "4", "8", "16"]),
    ("threads", &["64", "128", "256", "512"]),
    ("tile", &["0", "32", "64"]),
];
/// A candidate must take less than this share of the best time, so that noise decides nothing.
const MARGIN: f64 = 0.97;
/// Each candidate runs for about this long, within [`REPEATS`].
const TIMED_MS: f64 = 100.0;
const REPEATS: (f64, f64) = (3.0, 15.0);
/// Changes when remembered strategies would mean something else.
const ENTRY_FORMAT: &str = "tuned strategy 1";

/// What a search found.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Tuning {
    /// The choices that beat the cost model's, as `key=value` pairs. Empty if none did.
    pub strategy: String,
    pub untuned_ms: f64,
    pub tuned_ms: f64,
    /// How many other programs were timed.
    pub timed: usize,
    /// The candidates that failed or gave other results, each with its cause.
    pub rejected: Vec<String>,
}

impl std::fmt::Display for Tuning {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { strategy, untuned_ms, tuned_ms, timed, rejected } = self;
        match strategy.is_empty() {
            true => write!(f, "tuning: none of {timed} other programs beats the untuned one ({untuned_ms:.3} ms)")?,
            false => write!(f, "tuning: {strategy} takes {tuned_ms:.3} ms, down from {untuned_ms:.3} ({timed} tried)")?,
        }
        rejected.iter().try_for_each(|reason| write!(f, "\n  rejected {reason}"))
    }
}

/// What a strategy is remembered by: the untuned program, with its sizes, and the processor.
fn identity(untuned: &Sources, options: &CompileOptions, backend: &Backend) -> [String; 4] {
    [ENTRY_FORMAT.into(), text(untuned), format!("{:?}", options.constants), backend.name()]
}

fn text(sources: &Sources) -> String {
    let kernels = sources.kernels.list.iter().map(|kernel| kernel.source.as_str());
    [sources.host.as_str(), &sources.kernels.preamble].into_iter().chain(kernels).collect()
}

fn cache(options: &CompileOptions) -> Option<Cache> {
    options.toolchain.use_cache.then(Cache::open)?.ok()
}

/// The strategy that a search found for this program, unless the caller forces one.
pub(crate) fn remembered(untuned: &Sources, options: &CompileOptions, backend: &Backend) -> Option<String> {
    if matches!(backend, Backend::Host) || forced_strategy(options).is_some() {
        return None;
    }
    let strategy = cache(options)?.note(&identity(untuned, options, backend))?;
    (!strategy.is_empty() && strategy.parse::<Strategy>().is_ok()).then_some(strategy)
}

impl Graph {
    /// Times kernel strategies on these arguments. Later builds with the same options, sizes and GPU use the fastest.
    ///
    /// A candidate counts only if its results agree with those of the untuned program.
    pub fn tune(&self, options: &CompileOptions, arguments: &Arguments) -> Result<Tuning> {
        let (target @ (Target::Cuda | Target::Emulated), Some(backend)) = resolve(options, &mut Build::default())?
        else {
            return Err(Diagnostic::new(Fault::Option, "tuning chooses among GPU kernels, but this run has none"));
        };
        let with = |strategy: &str| CompileOptions {
            target,
            strategy: Some(strategy.into()),
            profile: false,
            ..options.clone()
        };
        let sources = |strategy: &str| {
            crate::with_deep_stack(|| self.generate(target, &with(strategy), &mut Build::default()))
                .map(|(sources, _)| sources)
        };
        let untuned = sources("")?;
        let (untuned_ms, wanted) = self.time(&with(""), arguments, f64::INFINITY)?;
        let mut seen = HashSet::from([text(&untuned)]);
        let mut found =
            Tuning { strategy: String::new(), untuned_ms, tuned_ms: untuned_ms, timed: 0, rejected: vec![] };
        for (key, values) in SEARCH {
            let settled = found.strategy.clone();
            for value in values {
                let candidate = format!("{settled},{key}={value}").trim_start_matches(',').to_owned();
                if sources(&candidate).is_ok_and(|sources| !seen.insert(text(&sources))) {
                    continue;
                }
                found.timed += 1;
                match self.time(&with(&candidate), arguments, found.tuned_ms) {
                    Ok((ms, _)) if ms >= MARGIN * found.tuned_ms => {}
                    Ok((ms, results)) if verify(&results, &wanted, None).is_ok() => {
                        (found.strategy, found.tuned_ms) = (candidate, ms)
                    }
                    Ok(_) => found.rejected.push(format!("{candidate}: its results differ from the untuned ones")),
                    Err(fault) => found.rejected.push(format!("{candidate}: {}", fault.message)),
                }
            }
        }
        if let Some(cache) = cache(options) {
            cache.keep_note(
                &identity(&untuned, options, &backend),
                &format!("tuning of {}", untuned.name),
                &found.strategy,
            );
        }
        Ok(found)
    }

    /// The median time of a program, with its results. One that is far slower than `best_ms` is not run on.
    fn time(&self, options: &CompileOptions, arguments: &Arguments, best_ms: f64) -> Result<(f64, Arrays)> {
        let (mut program, mut results) = (self.compile(options)?, arguments.clone());
        let first_ms = program.run(&mut results, 1)?.run_ms[0];
        // A first run also pays for loading and allocating.
        if first_ms > 2.0 * best_ms + TIMED_MS {
            return Ok((first_ms, results.into_outputs()));
        }
        let repeat = (TIMED_MS / first_ms).clamp(REPEATS.0, REPEATS.1) as usize;
        results = arguments.clone();
        let mut times = program.run(&mut results, repeat)?.run_ms;
        times.sort_by(f64::total_cmp);
        Ok((times[times.len() / 2], results.into_outputs()))
    }
}
