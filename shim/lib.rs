//! The library that `offload record` loads into a program. `build.rs` compiles it, so it uses no crate.
