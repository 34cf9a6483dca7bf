//! `--sweep`. A fault or a hang ends a process's use of the GPU, so a worker process runs the
//! points, and this one collects them and starts another worker wherever one leaves off.

mod points;
mod ranking;
mod supervisor;
mod worker;

pub use points::{Point, points};
pub use ranking::{Row, SweepOutcome};
pub use supervisor::supervise;
pub use worker::{Sweep, WorkQueue, work};
