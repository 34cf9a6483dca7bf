//! From a request to a plan, and from a plan to an outcome.
//!
//! Each module imports only those before it: `variables`, `tensor_map`, `blob`, `file`, `request`, `openmp`; the four
//! stages `bind`, `plan`, `execute` and `verify`; and `summary`, `outcome`, `spoil`, `job`, `sweep`, `baseline`
//! and `description`, which drive them.
//!
//! A `Context` lasts as long as the process, and a [`Job`] for one command or one point of a sweep.
//! Each side of a job has a plan, and each run of a plan has an instance of it on the device.

mod baseline;
mod bind;
mod blob;
mod description;
mod execute;
pub mod file;
mod job;
pub mod openmp;
mod outcome;
mod plan;
mod request;
pub mod spoil;
mod summary;
pub mod sweep;
mod tensor_map;
mod variables;
mod verify;

pub use baseline::Baseline;
pub use bind::kernel::{check_replaced, with_image};
pub use description::{DescribedLaunch, Description, RecordedPart};
pub use execute::ratio::{Ratio, Verdict};
pub use execute::statistics::{Sampling, Timing};
pub use job::Job;
pub use outcome::{Outcome, Status};
pub use plan::shared_memory::sum_of;
pub use request::{
    AsRecorded, Clauses, EnvironmentLayout, Fallback, LaunchRequest, Request, SharedSize,
    refuse_grouped_digits,
};
pub use summary::{LaunchOutcome, LaunchSummary, RecordingSummary};
pub use variables::Variables;
pub use verify::readback::BufferOutcome;
