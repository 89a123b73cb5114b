//! Kernel strategies, launch shapes and CUDA source.
//!
//! Every kernel is a map whose iterations go to *teams*: a thread, some lanes of a warp, a block, or the whole grid.
//! The members of a team all run the code between the maps inside that iteration, and share out those maps.

mod builtins;
mod hazards;
mod kernel;
mod memory;
mod plan;
mod print;
mod sizes;
mod strategies;
mod team;

pub use offlow_loops::{Strategy, Team};

use kernel::KernelCode;
use offlow_core::Result;
use offlow_loops::analysis::{Scope, bytes_moved};
use offlow_loops::cpp::{PRELUDE, preamble};
use offlow_loops::edit::instance;
use offlow_loops::ir::{Expr, Map, Program, Scan, Side, Stmt};
use sizes::Attempts;

const DEVICE_PRELUDE: &str = include_str!("offlow_device.h");

/// Where the data decide a buffer's length, every team gets room for the longest. One very long row must then mean
/// fewer blocks, and not more memory than this.
const MOST_ROOM_BYTES: i64 = 1 << 30;

#[derive(Clone, Debug, Default)]
pub struct CudaOptions {
    /// For maps that have none of their own.
    pub block_size: Option<[u32; 3]>,
    /// Floating-point sums keep their order.
    pub strict_fp: bool,
    pub strategy: Strategy,
}

#[derive(Clone, Debug, Default)]
pub struct Module {
    /// It includes nothing, unless the graph's own code does. Empty if there are no kernels.
    pub source: String,
    /// In the order that launches number them.
    pub kernels: Vec<Kernel>,
    /// How each kernel uses the processor, for people.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    pub parameter_types: Vec<String>,
    /// It has barriers or shuffles.
    pub synchronises: bool,
    /// Its own part of the source.
    pub source: String,
    pub origin: offlow_loops::ir::Origin,
    /// An estimate of the data that one launch moves.
    pub bytes: Option<u64>,
}

/// Makes a kernel of each piece of device work, and leaves its launch in the program.
pub fn generate(program: &mut Program, options: &CudaOptions) -> Result<Module> {
    offlow_loops::edit::separate_variables(program);
    let body = std::mem::take(&mut program.body);
    let mut generator = Generator { program, options, module: Module::default() };
    generator.program.body = generator.host_code(&Scope::default(), body)?;
    let Generator { program, mut module, .. } = generator;
    if !module.kernels.is_empty() {
        let kernels: Vec<_> = module.kernels.iter().map(|kernel| kernel.source.as_str()).collect();
        module.source =
            format!("{PRELUDE}\n{DEVICE_PRELUDE}\n{}{}", preamble(program, Side::Device), kernels.join("\n"));
    }
    Ok(module)
}

struct Generator<'a> {
    program: &'a mut Program,
    options: &'a CudaOptions,
    module: Module,
}

impl Generator<'_> {
    fn host_code(&mut self, scope: &Scope, body: Vec<Stmt>) -> Result<Vec<Stmt>> {
        let mut host = vec![];
        for mut stmt in body {
            if !matches!(stmt, Stmt::Map(Map { side: Side::Device, .. }) | Stmt::Scan(Scan { side: Side::Device, .. }))
            {
                let scope = scope.about(stmt.axes());
                for inner in stmt.bodies_mut() {
                    *inner = self.host_code(&scope, std::mem::take(inner))?;
                }
                host.push(stmt);
                continue;
            }
            let (bytes, first) = (bytes_moved(self.program, scope, &stmt), self.module.kernels.len());
            match stmt {
                Stmt::Map(map) => self.map(scope, map, &mut host)?,
                Stmt::Scan(scan) => self.scan(scope, scan, &mut host)?,
                _ => {}
            }
            // Where the work takes several kernels, no one of them moves all of its data.
            if let [only] = &mut self.module.kernels[first..] {
                only.bytes = bytes.map(|bytes| bytes as u64);
            }
        }
        Ok(host)
    }

    fn map(&mut self, scope: &Scope, mut map: Map, host: &mut Vec<Stmt>) -> Result<()> {
        host.extend(kernel::evaluate_bounds(self.program, &mut map.axes));
        map.block_size = map.block_size.or(self.options.block_size);
        let rooms = sizes::bound_lengths(self.program, &mut map, host);
        if rooms.is_empty() {
            return self.versions(scope, map, host);
        }
        let Attempts { save, restore } = Attempts::of(self.program, &map);
        let (save, mut launch) = (self.host_code(scope, save)?, vec![]);
        let mut code = KernelCode::of_map(self.program, self.options, scope, map, false);
        let most_blocks = Expr::index(MOST_ROOM_BYTES) / code.scratch_in_block.clone().at_least(1);
        code.blocks = code.blocks.at_most(most_blocks.at_least(1)).simplified();
        code.notes.push("it is launched again if the data need more room".into());
        self.launch(code, &mut launch)?;
        host.extend(Attempts { save, restore: self.host_code(scope, restore)? }.around(&rooms, launch));
        Ok(())
    }

    /// The best kernel for the map, and a general one beside it if that is right only at some sizes.
    fn versions(&mut self, scope: &Scope, map: Map, host: &mut Vec<Stmt>) -> Result<()> {
        let body = instance(self.program, &map.body, []);
        let guess = KernelCode::of_map(self.program, self.options, scope, map.with(map.axes.clone(), body), true);
        if guess.requires.is_number(1) {
            return self.launch(guess, host);
        }
        let (requires, mut then, mut otherwise) = (guess.requires.clone(), vec![], vec![]);
        self.launch(guess, &mut then)?;
        let general = KernelCode::of_map(self.program, self.options, scope, map, false);
        self.launch(general, &mut otherwise)?;
        host.push(Stmt::If(requires, then, otherwise));
        Ok(())
    }

    fn launch(&mut self, code: KernelCode, host: &mut Vec<Stmt>) -> Result<()> {
        let (kernel, launch) = print::kernel(self.program, &code, self.module.kernels.len())?;
        let labels: Vec<_> = code.origin.elements.iter().map(|(label, _)| label.as_str()).take(4).collect();
        self.module.notes.push(format!("kernel {} ({}): {}", kernel.name, labels.join(", "), code.notes.join("; ")));
        self.module.kernels.push(kernel);
        if !code.preparation.is_empty() {
            host.push(Stmt::set(code.block_count, code.blocks));
        }
        host.extend(code.preparation);
        host.push(Stmt::Launch(launch));
        Ok(())
    }
}
