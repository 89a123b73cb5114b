use crate::flags::{OffloadFlags, one_of};
use offlow::Result;
use offlow_viewer::Theme;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct View {
    /// A graph saved by DaCe; with none, the window asks for one
    graph: Option<PathBuf>,
    /// Another graph, to compare side by side
    other: Option<PathBuf>,
    /// Colour the kernels by their time in this report of `run --profile`
    #[arg(long, value_name = "REPORT")]
    profile: Option<PathBuf>,
    /// [default: the desktop's]
    #[arg(long, value_parser = one_of::<Theme>(&["light", "dark"]))]
    theme: Option<Theme>,
    /// Begin with the graph as offload leaves it; each of offload's flags implies this
    #[arg(long)]
    offload: bool,
    #[command(flatten)]
    flags: OffloadFlags,
}

impl View {
    #[cfg(feature = "window")]
    pub fn run(self) -> Result<ExitCode> {
        offlow_viewer::view(offlow_viewer::ViewOptions {
            graphs: self.graph.into_iter().chain(self.other).collect(),
            profile: self.profile,
            offload: self.flags.options(),
            show_offloaded: self.offload || self.flags.any(),
            theme: self.theme,
        })?;
        Ok(ExitCode::SUCCESS)
    }

    #[cfg(not(feature = "window"))]
    pub fn run(self) -> Result<ExitCode> {
        Err(offlow::Diagnostic::unsupported("this build has no window")
            .help("build it with `--features window`, or draw a picture with `offlow render GRAPH -o OUT.svg`"))
    }
}
