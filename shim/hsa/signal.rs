//! The shim's own signals. A GPU may still read one after its last change, so all last until the runtime stops.

use super::api::{api, checked};
use crate::lock::Table;
use std::mem::take;
use std::ptr::null;

static ALL: Table<Vec<Signal>> = Table::new(Vec::new());

#[derive(Clone, Copy)]
pub struct Signal(pub u64);

impl Signal {
    /// It raises no interrupt, and so takes none of the process's few thousand events. The host polls it.
    pub fn new(value: i64) -> Result<Self, String> {
        const GPU_ONLY: u64 = 1;

        let mut handle = 0;
        // SAFETY: no consumer is listed.
        let status = unsafe { (api().signal_create)(value, 0, null(), GPU_ONLY, &mut handle) };
        checked("hsa_amd_signal_create", status)?;
        ALL.with(|all| all.push(Self(handle)));
        Ok(Self(handle))
    }

    pub fn value(self) -> i64 {
        // SAFETY: the signal is alive.
        unsafe { (api().signal_load)(self.0) }
    }

    pub fn set(self, value: i64) {
        // SAFETY: the signal is alive.
        unsafe { (api().signal_store)(self.0, value) }
    }
}

/// A debug build of ROCr, as Debian's is, complains on standard error of any that are left.
pub fn destroy_all() {
    for signal in ALL.with(take) {
        // SAFETY: the runtime is stopping, so no packet is left to use it.
        unsafe { (api().signal_destroy)(signal.0) };
    }
}
