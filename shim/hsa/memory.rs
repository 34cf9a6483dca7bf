//! The hooks on memory calls.
//!
//! `hsa_amd_pointer_info` knows what came from a pool or a region. It knows no managed memory, nor locked memory
//! where the driver has SVM, nor virtual memory before ROCm 7. So those are listed here.

use super::api::{SUCCESS, Status, api};
use crate::lock::Table;
use crate::protocol::Span;
use std::collections::BTreeSet;
use std::sync::RwLock;

/// Host memory, each with the address at which the host sees it. The same range may be locked twice.
pub static LOCKED: Table<Vec<(Span, u64)>> = Table::new(Vec::new());
/// Host memory that has had SVM attributes. It is freed with `munmap`, so some of it may be gone.
pub static MANAGED: Table<BTreeSet<Span>> = Table::new(BTreeSet::new());
/// The pieces of virtual memory.
pub static MAPPED: Table<BTreeSet<Span>> = Table::new(BTreeSet::new());

/// A read takes it alone, and each release of memory shares it. To read freed memory would end the program.
pub static RELEASES: RwLock<()> = RwLock::new(());

pub fn releasing(release: impl FnOnce() -> Status) -> Status {
    let _no_read = RELEASES.read();
    release()
}

pub fn forget_all() {
    LOCKED.with(Vec::clear);
    MANAGED.with(BTreeSet::clear);
    MAPPED.with(BTreeSet::clear);
}

pub unsafe extern "C" fn free(address: u64) -> Status {
    // SAFETY: the argument is the program's.
    releasing(|| unsafe { (api().memory_free)(address) })
}

pub unsafe extern "C" fn free_to_pool(address: u64) -> Status {
    // SAFETY: the argument is the program's.
    releasing(|| unsafe { (api().pool_free)(address) })
}

pub unsafe extern "C" fn lock(
    host: u64,
    bytes: u64,
    agents: *const u64,
    count: i32,
    address: *mut u64,
) -> Status {
    // SAFETY: the arguments are the program's.
    unsafe {
        let status = (api().lock)(host, bytes, agents, count, address);
        note_lock(status, host, bytes, address)
    }
}

pub unsafe extern "C" fn lock_to_pool(
    host: u64,
    bytes: u64,
    agents: *const u64,
    count: i32,
    pool: u64,
    flags: u32,
    address: *mut u64,
) -> Status {
    // SAFETY: the arguments are the program's.
    unsafe {
        let status = (api().lock_to_pool)(host, bytes, agents, count, pool, flags, address);
        note_lock(status, host, bytes, address)
    }
}

/// # Safety
/// After a success, `address` must hold the call's result.
unsafe fn note_lock(status: Status, host: u64, bytes: u64, address: *mut u64) -> Status {
    if status == SUCCESS {
        // SAFETY: the caller vouches for it.
        let address = unsafe { *address };
        LOCKED.with(|locked| locked.push((Span { address, bytes }, host)));
    }
    status
}

pub unsafe extern "C" fn unlock(address: u64) -> Status {
    LOCKED.with(|locked| {
        let is_it = |&(span, host): &(Span, u64)| [host, span.address].contains(&address);
        if let Some(latest) = locked.iter().rposition(is_it) {
            locked.remove(latest);
        }
    });
    // SAFETY: the argument is the program's.
    unsafe { (api().unlock)(address) }
}

pub unsafe extern "C" fn manage(address: u64, bytes: u64, list: usize, count: usize) -> Status {
    // SAFETY: the arguments are the program's.
    let status = unsafe { (api().svm_attributes_set)(address, bytes, list, count) };
    if status == SUCCESS {
        MANAGED.with(|managed| managed.insert(Span { address, bytes }));
    }
    status
}

pub unsafe extern "C" fn map(
    address: u64,
    bytes: u64,
    offset: u64,
    handle: u64,
    flags: u64,
) -> Status {
    // SAFETY: the arguments are the program's.
    let status = unsafe { (api().vmem_map)(address, bytes, offset, handle, flags) };
    if status == SUCCESS {
        MAPPED.with(|mapped| mapped.insert(Span { address, bytes }));
    }
    status
}

pub unsafe extern "C" fn unmap(address: u64, bytes: u64) -> Status {
    releasing(|| {
        // SAFETY: the arguments are the program's.
        let status = unsafe { (api().vmem_unmap)(address, bytes) };
        if status == SUCCESS {
            let gone = Span { address, bytes };
            MAPPED.with(|mapped| mapped.retain(|piece| !gone.holds(piece.address)));
        }
        status
    })
}
