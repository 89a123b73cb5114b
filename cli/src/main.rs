/// Passes over graphs and expressions spend much of their time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    offlow_cli::main(std::env::args_os().collect())
}
