//! Launches in CUDA graphs. A graph with a wanted kernel is launched once in slices, so that memory can be read
//! on either side of the kernel. Each change to the executable graph is therefore repeated on its mirror.

use super::driver::{self, Handle, Status, get};
use super::held::Context;
use super::hooks::Real;
use super::launch::is_captured;
use super::mirror::{CHILD_NODE, Content, KERNEL_NODE, Mirror, Node, call_of};
use crate::lock::{Table, Turn};
use crate::recorder::Recorder;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

type Setter = unsafe fn(Handle, *const c_void) -> Status;

static MIRRORS: Table<BTreeMap<Handle, Arc<Mutex<Mirror>>>> = Table::new(BTreeMap::new());

/// Called when an executable graph is made from a graph, or updated from one.
pub fn follow(executable: Handle, source: Handle) {
    const DEVICE_LAUNCH: u64 = 4;
    let Some(recorder) = Recorder::get() else {
        return;
    };
    let mut mirror = Mirror::new(recorder, source, false);
    let flags = get(|flags| driver::cuGraphExecGetFlags(executable, flags));
    if flags.is_some_and(|flags| flags & DEVICE_LAUNCH != 0) {
        mirror.spoil("its kernels may launch it again");
    }
    with_mirror(executable, |_, earlier| {
        mirror.keep_disabled(earlier);
        Some(())
    });
    let mirror = Arc::new(Mutex::new(mirror));
    MIRRORS.with(|mirrors| mirrors.insert(executable, mirror));
}

pub fn forget(executable: Handle) {
    MIRRORS.with(|mirrors| mirrors.remove(&executable));
}

fn with_mirror<T>(
    executable: Handle,
    work: impl FnOnce(&Recorder, &mut Mirror) -> Option<T>,
) -> Option<T> {
    let recorder = Recorder::get()?;
    let mirror = MIRRORS.with(|mirrors| mirrors.get(&executable).cloned())?;
    work(recorder, &mut *mirror.lock().ok()?)
}

/// `change` is told whether the node has a copy, and says whether it succeeded.
fn change(
    executable: Handle,
    node: Handle,
    change: impl FnOnce(&Recorder, &mut Node, bool) -> bool,
) {
    with_mirror(executable, |recorder, mirror| {
        let has_copy = mirror.has_copy();
        let node = mirror.node_to_change(node);
        if !node.is_some_and(|node| change(recorder, node, has_copy)) {
            mirror.spoil("the program changed it in a way that could not be followed");
        }
        Some(())
    });
}

pub fn enable(executable: Handle, node: Handle, is_enabled: bool) {
    change(executable, node, |_, node, _| {
        node.is_enabled = is_enabled;
        true
    });
}

pub fn set_child(executable: Handle, node: Handle, child: Handle) {
    change(executable, node, |recorder, node, has_copy| {
        let mut child = Mirror::new(recorder, child, has_copy);
        if let Content::Child(earlier) = &node.content {
            child.keep_disabled(earlier);
        }
        node.content = Content::Child(child);
        node.is_changed = true;
        true
    });
}

/// # Safety
/// `value` is what `setter` takes.
pub unsafe fn set(executable: Handle, node: Handle, setter: Setter, value: *const c_void) {
    change(executable, node, |_, node, has_copy| {
        // SAFETY: as the caller promises.
        !has_copy || unsafe { setter(node.copy, value) }.is_ok()
    });
}

/// # Safety
/// As for [`set`], and `kernel` is the `CUDA_KERNEL_NODE_PARAMS` in `value`.
pub unsafe fn set_kernel(
    executable: Handle,
    node: Handle,
    kernel: *const c_void,
    setter: Setter,
    value: *const c_void,
) {
    // SAFETY: as the caller promises.
    change(executable, node, |recorder, node, has_copy| unsafe {
        node.content = Content::Kernel(call_of(kernel.cast()).slot(recorder));
        !has_copy || setter(node.copy, value).is_ok()
    });
}

/// # Safety
/// `value` is a `CUgraphNodeParams`: the node's type, and from byte 16 the parameters for that type.
pub unsafe fn set_any(executable: Handle, node: Handle, value: *const c_void) {
    // SAFETY: as the caller promises.
    unsafe {
        let inner = value.byte_add(16);
        match *value.cast() {
            KERNEL_NODE => set_kernel(executable, node, inner, driver::cuGraphNodeSetParams, value),
            CHILD_NODE => set_child(executable, node, *inner.cast()),
            _ => set(executable, node, driver::cuGraphNodeSetParams, value),
        }
    }
}

pub fn intercept(real: &Real, executable: Handle, stream: Handle) -> Status {
    let launched = with_mirror(executable, |recorder, mirror| {
        let mut left = recorder.left();
        if left == 0 && !recorder.is_listing() || is_captured(stream) {
            return None;
        }
        let mut chosen = Vec::new();
        mirror.each_kernel(&mut |slot| {
            let is_chosen = slot.is_some_and(|slot| recorder.count(slot, true)) && left > 0;
            left -= u64::from(is_chosen);
            chosen.push(is_chosen);
        });
        chosen
            .contains(&true)
            .then(|| launch_in_slices(recorder, mirror, &chosen, stream))?
    });
    launched.unwrap_or_else(|| {
        Turn::wait();
        real.call()
    })
}

/// All slices are made before the first is launched, so that on a failure the program's own graph can run.
fn launch_in_slices(
    recorder: &Recorder,
    mirror: &Mirror,
    mut chosen: &[bool],
    stream: Handle,
) -> Option<Status> {
    let turn = Turn::take();
    let _current = Context::of(stream).map(Context::enter);
    let mut slices = Vec::new();
    if let Err(reason) = mirror.cut(&mut chosen, &mut slices) {
        recorder.fail(format!(
            "the kernel is in a CUDA graph that cannot be taken apart: {reason}. Run the program without graphs"
        ));
        return None;
    }
    let mut status = None;
    for slice in &slices {
        let launch = || driver::cuGraphLaunch(slice.executable, stream);
        let result = match &slice.kernel {
            Some(call) => call.offer(recorder, &turn, stream, &launch),
            None => launch(),
        };
        if !status.insert(result).is_ok() {
            break;
        }
    }
    status
}
