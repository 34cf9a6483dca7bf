//! The library that `offload record` loads into a program. `build.rs` compiles it, so it uses no crate.
//!
//! It counts launches, notes where images are, and holds back a wanted launch while it answers the recorder's
//! questions. All else is the recorder's work. A panic would end the program, so nothing here may panic.

#![allow(unsafe_code)]

mod cuda;
mod hsa;
mod lock;
mod protocol;
mod recorder;
mod system;
mod wire;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        recorder::address();
    }
    on_load
};
