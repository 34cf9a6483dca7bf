//! What libomptarget does for one kernel. `docs/openmp.md` describes the contract.

mod derived;
mod device_environment;
mod launch_environment;
mod refusals;
mod region;
mod setup;
mod specialised;
mod team_reduction;
mod teams;

pub(super) use device_environment::is_device_environment;
pub use device_environment::{MEMORY_POOL, SYMBOL as DEVICE_ENVIRONMENT};
pub(super) use refusals::miscompiled_recursion;
pub(super) use region::TargetRegion;
pub use setup::Summary;
pub(super) use setup::{RuntimeParams, Setup, unset_links};
pub(super) use teams::{Teams, teams};
