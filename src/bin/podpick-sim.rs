use std::process::ExitCode;

// The same as podpick's, so that the benchmark's floor has no handicap.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    podpick::sim::cli::main()
}
