//! The tags of inames.

use offlow_core::{Diagnostic, Fault, Result};
use std::fmt;

/// How an iname's loop runs. Axis 0 is x.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag {
    /// `for`
    #[default]
    Serial,
    /// `unr`: its range must be constant.
    Unrolled,
    /// `l.N`
    Thread(u8),
    /// `g.N`
    Block(u8),
}

impl Tag {
    pub(super) fn is_parallel(self) -> bool {
        matches!(self, Self::Thread(_) | Self::Block(_))
    }
}

impl std::str::FromStr for Tag {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        let all = (0..3).flat_map(|axis| [Self::Thread(axis), Self::Block(axis)]).chain([Self::Serial, Self::Unrolled]);
        let unknown = || Diagnostic::new(Fault::Option, format!("there is no tag `{}`", text.trim()));
        all.into_iter()
            .find(|tag| tag.to_string() == text.trim())
            .ok_or_else(|| unknown().help("the tags are `g.0` to `g.2`, `l.0` to `l.2`, `unr` and `for`"))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Serial => write!(f, "for"),
            Self::Unrolled => write!(f, "unr"),
            Self::Thread(axis) => write!(f, "l.{axis}"),
            Self::Block(axis) => write!(f, "g.{axis}"),
        }
    }
}
