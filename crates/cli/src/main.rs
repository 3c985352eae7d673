//! The `wavelane` command.

fn main() -> std::process::ExitCode {
    wavelane_cli::main()
}
