//! The CUDA half, which stands between the program and `libcuda.so.1`.

mod driver;
mod graph;
mod held;
mod hooks;
mod images;
mod launch;
mod lookup;
mod mirror;
