use super::run::Inputs;
use crate::flags::{GraphFile, GraphOutput, check_arrays_output};
use offlow::shell::Destination;
use offlow::{Result, npz};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Cutout {
    #[command(flatten)]
    graph: GraphFile,
    /// The map or state to cut out; `info --text` shows their labels
    #[arg(value_name = "LABEL_OR_GUID")]
    piece: String,
    #[command(flatten)]
    destination: GraphOutput,
    /// Where to save the piece's inputs, as they are when the graph first reaches it
    /// [default with --inputs: OUT with the suffix .npz]
    #[arg(long, value_name = "CUT.npz")]
    save_inputs: Option<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
}

impl Cutout {
    pub fn run(self) -> Result<ExitCode> {
        let graph = self.graph.load()?;
        let beside = self.inputs.file().map(|_| self.destination.path().with_extension("npz"));
        let inputs_path = self.save_inputs.or(beside);
        if let Some(path) = &inputs_path {
            check_arrays_output(path, self.inputs.file())
                .map_err(|fault| fault.help("name a file for the piece's inputs with `--save-inputs`"))?;
        }
        let arguments = inputs_path.as_ref().map(|_| self.inputs.bind(&graph)).transpose()?;
        let cutout = graph.cutout(&self.piece, arguments.as_ref())?;
        self.destination.save(&cutout.graph)?;
        if let Some((path, inputs)) = inputs_path.zip(cutout.inputs) {
            // The graph may just have gone there.
            Destination::Arrays.check(&path)?;
            npz::write(&path, &inputs)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
