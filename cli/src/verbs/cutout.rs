use super::run::Inputs;
use crate::flags::{GraphFile, GraphOutput};
use offlow::{Diagnostic, Fault, Result, npz};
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
        let is_input_file = |path: &PathBuf| {
            path.exists() && path.canonicalize().ok() == self.inputs.file().and_then(|file| file.canonicalize().ok())
        };
        if let (None, Some(path)) = (&self.save_inputs, beside.clone().filter(is_input_file)) {
            let message = format!("the piece's inputs would replace `{}`", path.display());
            return Err(Diagnostic::new(Fault::Option, message).help("name their file with `--save-inputs`"));
        }
        let inputs_path = self.save_inputs.or(beside);
        let arguments = inputs_path.as_ref().map(|_| self.inputs.bind(&graph)).transpose()?;
        let cutout = graph.cutout(&self.piece, arguments.as_ref())?;
        self.destination.save(&cutout.graph)?;
        if let Some((path, inputs)) = inputs_path.zip(cutout.inputs) {
            npz::write(&path, &inputs)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
