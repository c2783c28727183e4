//! The `hostmark` program.

fn main() -> std::process::ExitCode {
    hostmark::main()
}
