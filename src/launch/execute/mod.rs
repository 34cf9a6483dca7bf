//! Carries a plan out on a device.

mod advice;
pub mod context;
mod guard;
pub mod instance;
mod placement;
pub mod statistics;
pub mod timing;
pub mod transfer;
