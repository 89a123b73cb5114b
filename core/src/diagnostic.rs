//! Faults as data: the command line prints them, the viewer selects their place, Python raises them.

use crate::Name;
use std::fmt;

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// The kind of a diagnostic. Its kebab-case name is stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    /// A file could not be read or written.
    Io,
    /// A file is not what it should be.
    Format,
    /// An expression or a tasklet does not parse.
    Syntax,
    /// The graph breaks a structural rule.
    Invalid,
    /// Code touches memory on the other side.
    Placement,
    OutOfBounds,
    /// The iterations of a map depend on one another. It is only a warning.
    Race,
    /// The graph is valid, but uses something that offlow does not implement.
    Unsupported,
    /// An option names nothing, or makes no sense for this graph.
    Option,
    /// An argument is missing or does not fit its container.
    Argument,
    /// A compiler, a library or a device is absent.
    Missing,
    Compile,
    Run,
    /// A bug in offlow.
    Internal,
}

/// Where in a graph something is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Labels from the outermost block inwards, ending with the element itself.
    pub path: Vec<Name>,
    /// The innermost element on the path that has a guid.
    pub guid: Option<Name>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.join(" > "))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub fault: Fault,
    pub message: String,
    pub place: Place,
    /// What the user can do next.
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self { fault, message: message.into(), place: Place::default(), help: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Fault::Invalid, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(Fault::Unsupported, message)
    }

    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Records an enclosing element, as the error travels outwards. `guid` may be empty.
    #[must_use]
    pub fn within(mut self, label: impl Into<Name>, guid: &str) -> Self {
        self.place.path.insert(0, label.into());
        if self.place.guid.is_none() && !guid.is_empty() {
            self.place.guid = Some(guid.into());
        }
        self
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.message)?;
        if !self.place.path.is_empty() {
            write!(f, "\n  at {}", self.place)?;
        }
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Diagnostic {}
