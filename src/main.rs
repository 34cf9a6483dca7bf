fn main() {
    offload::commands::main(offload::cli::Program::Offload)
}
