//! Carries a plan out on a device.

mod advice;
pub mod benchmark;
mod contest;
pub mod context;
mod guard;
pub mod instance;
mod placement;
pub mod ratio;
mod snapshot;
mod sorted;
pub mod statistics;
pub mod timing;
pub mod transfer;
