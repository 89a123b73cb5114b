//! The names of kernels, as profilers and stored reports show them.

use std::fmt;

/// Profilers show names in narrow columns.
const LONGEST_STEM: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelName {
    /// Its position among the program's kernels.
    pub number: usize,
    /// From the label of the first element that went into it.
    pub stem: String,
}

impl KernelName {
    pub fn stem_of(label: &str) -> String {
        let legal = label.chars().take(LONGEST_STEM).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        legal.collect::<String>().trim_matches('_').into()
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (number, stem) = name.strip_prefix("kernel")?.split_once('_')?;
        Some(Self { number: number.parse().ok()?, stem: stem.into() })
    }
}

impl fmt::Display for KernelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel{}_{}", self.number, self.stem)
    }
}
