//! The graph's own C++. As in a compiled program, it is all one file, with one `__state`. Each tasklet and each piece of
//! init or exit code is a function there, which takes the addresses of what it names.

use super::{Run, failure};
use crate::{HostFlags, Toolchain};
use indexmap::IndexSet;
use libloading::Library;
use offlow_core::expr::cpp_text::standard_headers;

/// The types and functions that a graph's C++ expects to find, as the generated programs have them.
const ENVIRONMENT: [&str; 2] =
    [include_str!("../../../loops/src/cpp/offlow_prelude.h"), include_str!("../../../loops/src/cpp/graph_code.h")];

#[derive(Default)]
pub struct ForeignCode {
    /// Tasklets often repeat these two.
    file_scope: IndexSet<String>,
    pub state_fields: IndexSet<String>,
    functions: Vec<String>,
    /// Compiled when the first function is called.
    library: Option<Library>,
}

impl ForeignCode {
    pub fn add_to_file_scope(&mut self, code: &str) {
        self.file_scope.extend(Some(code.trim()).filter(|code| !code.is_empty()).map(String::from));
    }

    /// Gives its number. The body finds its operands in `void** offlow_addresses`.
    pub fn add_function(&mut self, body: &str) -> usize {
        let number = self.functions.len();
        self.functions
            .push(format!("extern \"C\" void offlow_function_{number}(void** offlow_addresses) {{\n{body}}}\n"));
        number
    }

    pub fn has_run(&self) -> bool {
        self.library.is_some()
    }

    /// # Safety
    /// Each address must lie in a live buffer. What the code does from there, the caller has asked to run.
    pub unsafe fn call(&mut self, number: usize, addresses: &[*mut u8]) -> Run<()> {
        let library = match &mut self.library {
            Some(library) => library,
            // Each run has variables of its own.
            None => {
                let binary = Toolchain::default().shared_object("tasklets", &self.source(), HostFlags::Quick)?;
                self.library.insert(binary.load_apart()?)
            }
        };
        // SAFETY: `add_function` gave it this signature, and the caller vouches for the addresses.
        unsafe {
            let function = library.get::<unsafe extern "C" fn(*const *mut u8)>(format!("offlow_function_{number}"));
            function.map_err(|error| failure(error.to_string()))?(addresses.as_ptr());
        }
        Ok(())
    }

    fn source(&self) -> String {
        let file_scope: String = self.file_scope.iter().map(|code| format!("{code}\n")).collect();
        let fields: String = self.state_fields.iter().map(|field| format!("    {field};\n")).collect();
        let state = format!("static struct offlow_fields {{\n{fields}}} offlow_own{{}}, *__state = &offlow_own;\n");
        let own = [file_scope, state, self.functions.concat()].concat();
        let includes: String = standard_headers(&own).map(|header| format!("#include <{header}>\n")).collect();
        [includes, ENVIRONMENT.concat(), own].concat()
    }
}
