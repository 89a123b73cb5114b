fn main() -> std::process::ExitCode {
    offlow_cli::main(std::env::args_os().collect())
}
