//! Answers the recorder's questions about a launch that is held back.

use super::driver::{self, Handle, Status, get};
use super::images::Image;
use super::launch::is_any_stream_captured;
use crate::protocol::Span;
use crate::recorder::{Held, Recorder};
use std::ffi::CString;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

/// How long other streams get to finish. One of them may hold a kernel that runs until the program ends.
const OTHER_STREAMS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Context(pub Handle);

/// Puts back the thread's context and its mode of capture.
pub struct Entered {
    is_pushed: bool,
    mode: u32,
}

impl Context {
    pub fn of(stream: Handle) -> Option<Self> {
        get(|context| driver::cuStreamGetCtx(stream, context)).map(Self)
    }

    /// In the default mode, the shim's calls would spoil a capture that another thread has begun.
    pub fn enter(self) -> Entered {
        const RELAXED: u32 = 2;
        let mut mode = RELAXED;
        driver::cuThreadExchangeStreamCaptureMode(&mut mode);
        let is_pushed = driver::cuCtxPushCurrent_v2(self.0).is_ok();
        Entered { is_pushed, mode }
    }

    /// False if work is still going on. The driver's wait has no limit, so another thread does it.
    fn settles(self) -> bool {
        let (done, is_done) = mpsc::channel();
        let wait = move || {
            let _current = self.enter();
            _ = done.send(driver::cuCtxSynchronize());
        };
        thread::Builder::new().spawn(wait).is_ok() && is_done.recv_timeout(OTHER_STREAMS).is_ok()
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.is_pushed {
            get(driver::cuCtxPopCurrent_v2);
        }
        driver::cuThreadExchangeStreamCaptureMode(&mut self.mode);
    }
}

pub struct HeldLaunch<'a> {
    pub recorder: &'a Recorder,
    pub context: Context,
    pub stream: Handle,
    pub function: Handle,
    pub image: Option<Arc<Image>>,
    pub launch: &'a dyn Fn() -> Status,
    /// What to add if the driver refuses the launch.
    pub cause: String,
    /// What the launch returned, once it is made.
    pub status: Option<Status>,
}

impl HeldLaunch<'_> {
    fn wait_for_stream(&self, what: &str) -> Result<(), String> {
        let _current = self.context.enter();
        let poll =
            || Some(driver::cuStreamQuery(self.stream)).filter(|&it| it != Status::NOT_READY);
        self.recorder.wait_for(what, poll)?.check(what)
    }
}

fn piece_at(address: u64) -> Option<Span> {
    let (mut base, mut bytes) = (0, 0);
    let status = driver::cuMemGetAddressRange_v2(&mut base, &mut bytes, address);
    (status.is_ok() && bytes > 0).then_some(Span {
        address: base,
        bytes: bytes as u64,
    })
}

impl Held for HeldLaunch<'_> {
    fn settle(&mut self) -> Result<(), String> {
        self.wait_for_stream("the work before the launch")?;
        if is_any_stream_captured() || !self.context.settles() {
            let note = "other streams may have been at work while memory was read";
            self.recorder.note(note.into());
        }
        Ok(())
    }

    fn image(&mut self) -> Result<Vec<u8>, String> {
        let unseen = "the program did not load the kernel through the driver's public functions. CUDA runtimes \
                      before 12.0 do not, so build it with a later one";
        Ok(self.image.as_ref().ok_or(unseen)?.bytes.to_vec())
    }

    /// One array can span several pieces that `cuMemMap` has put side by side in a reserved range.
    fn allocation(&mut self, address: u64) -> Option<Span> {
        const RANGE_START_AND_SIZE: [u32; 2] = [11, 12];
        let _current = self.context.enter();
        let mut span = piece_at(address)?;
        // SAFETY: both attributes have 8 bytes.
        let attribute =
            |it| get(|value| unsafe { driver::cuPointerGetAttribute(value, it, address) });
        if let [Some(address), Some(bytes)] = RANGE_START_AND_SIZE.map(attribute) {
            let piece_in_range = |at| Span { address, bytes }.holds(at).then(|| piece_at(at))?;
            while let Some(next) = piece_in_range(span.end()) {
                span.bytes = next.end() - span.address;
            }
            while let Some(Span { address, .. }) = piece_in_range(span.address.wrapping_sub(1)) {
                span = Span {
                    address,
                    bytes: span.end() - address,
                };
            }
        }
        Some(span)
    }

    fn is_on_host(&mut self, address: u64) -> bool {
        const MEMORY_TYPE: u32 = 2;
        const HOST: u64 = 1;
        let _current = self.context.enter();
        // SAFETY: the attribute has 4 bytes.
        get(|kind| unsafe { driver::cuPointerGetAttribute(kind, MEMORY_TYPE, address) })
            == Some(HOST)
    }

    fn variable(&mut self, name: &str) -> Option<Span> {
        let _current = self.context.enter();
        let module = get(|module| driver::cuFuncGetModule(module, self.function))?;
        let (name, mut address, mut bytes) = (CString::new(name).ok()?, 0, 0);
        // SAFETY: the name ends in NUL.
        let status = unsafe {
            driver::cuModuleGetGlobal_v2(&mut address, &mut bytes, module, name.as_ptr())
        };
        status.is_ok().then_some(Span {
            address,
            bytes: bytes as u64,
        })
    }

    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), String> {
        let _current = self.context.enter();
        let what = format!("reading {} bytes at {address:#x}", into.len());
        // SAFETY: the copy fits the slice, and ends before this returns.
        unsafe { driver::cuMemcpyAsync(into.as_mut_ptr(), address, into.len(), self.stream) }
            .check(&what)?;
        driver::cuStreamSynchronize(self.stream).check(&what)
    }

    fn run(&mut self) -> Result<(), String> {
        self.status
            .get_or_insert_with(self.launch)
            .check("the launch")
            .map_err(|error| error + &self.cause)?;
        self.wait_for_stream("the kernel")
    }
}
