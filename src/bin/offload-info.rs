fn main() {
    offload::commands::main(offload::cli::Program::Info)
}
