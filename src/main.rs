fn main() -> std::process::ExitCode {
    ci_orch::main()
}
