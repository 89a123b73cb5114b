//! Flags about compilers, and what they print.

use crate::output::{note, table};
use offlow::{Build, Toolchain};
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Compiling")]
pub struct ToolchainFlags {
    /// Print how long each pass and each compile took, to standard error
    #[arg(long)]
    timings: bool,
    /// Leave every source file here, with its compile command and the loop form
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Stop a compiler that runs longer than this
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    compile_timeout: Duration,
    /// Neither read nor write the cache of compiled code
    #[arg(long)]
    no_cache: bool,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("write a positive number of seconds")
}

impl ToolchainFlags {
    pub fn toolchain(&self) -> Toolchain {
        let keep = self.keep.clone().or(Toolchain::default().keep);
        Toolchain { keep, timeout: self.compile_timeout, use_cache: !self.no_cache }
    }

    /// Prints the build's warnings, and its timings if they were asked for.
    pub fn report(&self, build: &Build) {
        crate::output::warnings(&build.warnings);
        if self.timings {
            let rows =
                build.timings.iter().map(|timing| [format!("{:9.1} ms", timing.seconds * 1e3), timing.stage.clone()]);
            note(table("", &rows.collect::<Vec<_>>()).trim_end());
        }
    }
}
