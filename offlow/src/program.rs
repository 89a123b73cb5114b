//! A graph made ready to run.

use crate::{Arguments, Diagnostic, Graph, Name, OffloadOptions, Result};
use std::collections::BTreeMap;
use std::time::Instant;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Target {
    #[default]
    Auto,
    Cuda,
    Cpu,
    Emulated,
    Interpret,
}

#[derive(Clone, Debug, Default)]
pub struct CompileOptions {
    pub target: Target,
    pub offload: OffloadOptions,
    pub constants: BTreeMap<Name, i64>,
    pub strict_fp: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Build {
    pub explanation: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Report {
    pub target: String,
    pub run_ms: Vec<f64>,
    pub build_s: f64,
    pub setup_s: f64,
}

pub struct Program {
    graph: Graph,
    build: Build,
}

impl Graph {
    pub fn compile(&self, options: &CompileOptions) -> Result<Program> {
        self.require_valid()?;
        if options.target != Target::Interpret {
            return Err(Diagnostic::unsupported(format!("the target `{}` is not implemented", options.target)));
        }
        Ok(Program { graph: self.clone(), build: Build::default() })
    }
}

impl Program {
    pub fn target(&self) -> Target {
        Target::Interpret
    }

    pub fn device(&self) -> &str {
        "interpreter"
    }

    pub fn build(&self) -> &Build {
        &self.build
    }

    pub fn run(&mut self, arguments: &mut Arguments, repeat: usize) -> Result<Report> {
        let (inputs, mut run_ms) = (arguments.clone(), vec![]);
        for _ in 0..repeat {
            arguments.clone_from(&inputs);
            let started = Instant::now();
            offlow_runtime::interpret(self.graph.sdfg(), arguments)?;
            run_ms.push(started.elapsed().as_secs_f64() * 1e3);
        }
        Ok(Report { target: self.target().to_string(), run_ms, ..Report::default() })
    }
}
