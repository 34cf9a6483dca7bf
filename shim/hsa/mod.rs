//! The half for AMD. ROCr loads the shim as a tool, and gives it the table through which every HSA call goes. So
//! HIP and OpenMP are seen alike, however they open the runtime.

mod agent;
mod api;
mod capture;
mod code;
mod memory;
mod packet;
mod queue;
mod reader;
mod signal;

use crate::recorder::Recorder;
use api::{Api, Tables};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static IS_ATTACHED: AtomicBool = AtomicBool::new(false);

/// Called at the end of `hsa_init`.
///
/// # Safety
/// `tables` must be ROCr's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn OnLoad(tables: &Tables) -> bool {
    let Some(recorder) = Recorder::get() else {
        return false;
    };
    let attach = || {
        // SAFETY: the caller vouches for the tables.
        let layout = unsafe { tables.layout() }?;
        if IS_ATTACHED.swap(true, Relaxed) {
            return Err("the program has started two copies of it".into());
        }
        // SAFETY: the layout is that of these tables, and no other thread is in the runtime before it has started.
        unsafe { Api::attach(&layout) };
        Ok(())
    };
    let attached = attach().map_err(|why: String| {
        recorder.note(format!(
            "launches through an HSA runtime cannot be seen, because {why}"
        ))
    });
    attached.is_ok()
}

/// Called at the start of `hsa_shut_down`, which then resets the table. The program may start the runtime again.
#[unsafe(no_mangle)]
pub extern "C" fn OnUnload() {
    capture::wait_for_held();
    queue::forget_all();
    code::forget(|_| true);
    memory::forget_all();
    signal::destroy_all();
    IS_ATTACHED.store(false, Relaxed);
}
