//! A loaded graph.

use crate::{Diagnostic, Fault, Generation, PassReport, Result, Signature, Step, Validation};
use offlow_core::Sdfg;
use std::path::Path;

#[derive(Clone, Debug)]
pub struct Graph {
    sdfg: Sdfg,
}

impl Graph {
    pub fn load(path: &Path) -> Result<Self> {
        offlow_core::file::load(path).map(|sdfg| Self { sdfg })
    }

    pub fn save(&self, path: &Path, generation: Option<Generation>) -> Result<()> {
        offlow_core::file::save(&self.sdfg, path, generation)
    }

    pub fn sdfg(&self) -> &Sdfg {
        &self.sdfg
    }

    pub fn signature(&self) -> Signature {
        self.sdfg.signature()
    }

    pub fn text(&self) -> String {
        offlow_core::text::render(&self.sdfg)
    }

    pub fn validate(&self) -> Vec<Diagnostic> {
        offlow_core::validate::validate(&self.sdfg)
    }

    pub fn transform(&mut self, steps: &[Step], validation: Validation) -> Result<Vec<PassReport>> {
        self.require_valid()?;
        offlow_transforms::run_passes(&mut self.sdfg, steps, validation)
    }

    pub(crate) fn require_valid(&self) -> Result<()> {
        self.validate().into_iter().find(|fault| fault.fault != Fault::Placement).map_or(Ok(()), Err)
    }
}
