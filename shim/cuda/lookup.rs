//! The ways by which a program finds the driver's functions, and the shim's own way past its hooks.
//!
//! A program that links to the driver meets the shim's exports. One that uses `dlsym` or `cuGetProcAddress` gets
//! a hook wherever the answer is the address of a hooked function, which settles versions and suffixes too.

use super::hooks::HOOKS;
use crate::system;
use std::ffi::{CStr, c_char, c_void};
use std::hint::black_box;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

type Address = *mut c_void;
type Dlsym = unsafe extern "C" fn(Address, *const c_char) -> Address;

const RTLD_NEXT: Address = usize::MAX as Address;

/// One of the driver's exports, looked up when it is first needed.
pub struct Symbol {
    /// With a NUL at its end.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

pub struct Hook {
    pub symbol: Symbol,
    /// Not the export, whose name another preloaded library may have taken.
    pub replacement: fn() -> Address,
    pub export: fn() -> Address,
}

/// Keeps what `find` gives, once that is not null.
fn remembered(place: &AtomicPtr<c_void>, find: impl FnOnce() -> Address) -> Address {
    if place.load(Relaxed).is_null() {
        place.store(find(), Relaxed);
    }
    place.load(Relaxed)
}

impl Symbol {
    pub const fn new(name: &'static str) -> Self {
        let address = AtomicPtr::new(null_mut());
        Self { name, address }
    }

    /// Null without the driver, or in one that lacks it.
    fn address(&self) -> Address {
        static DRIVER: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
        remembered(&self.address, || {
            let driver = remembered(&DRIVER, || {
                system::loaded_library(c"libcuda.so.1").unwrap_or_default()
            });
            // SAFETY: the handle is the driver's, and the name ends in NUL.
            let found = (!driver.is_null())
                .then(|| unsafe { real_dlsym()(driver, self.name.as_ptr().cast()) });
            // The program must not take this lookup's error for one of its own.
            system::dlerror();
            found.unwrap_or_default()
        })
    }

    /// # Safety
    /// `F` is a function pointer with the symbol's signature.
    pub unsafe fn function<F>(&self) -> Option<F> {
        let address = self.address();
        // SAFETY: as the caller promises.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }
}

/// Swaps an address that `cuGetProcAddress` found for its hook, if it has one. A hook's name starts with the name
/// that was asked for.
pub fn intercept(name: &CStr, found: &mut Address) {
    let is_found = |hook: &&&Hook| {
        hook.symbol.name.as_bytes().starts_with(name.to_bytes())
            && (*found == hook.symbol.address() || *found == (hook.export)())
    };
    if let Some(hook) = HOOKS.iter().find(is_found).filter(|_| !found.is_null()) {
        *found = (hook.replacement)();
    }
}

fn hook_named(name: &CStr) -> Option<&'static Hook> {
    let name = name.to_bytes_with_nul();
    let mut hooks = HOOKS.iter().copied();
    hooks.find(|hook| hook.symbol.name.as_bytes() == name)
}

fn real_dlsym() -> Dlsym {
    /// The first version of the C library on each processor, which every later one keeps.
    const VERSION: &CStr = if cfg!(target_arch = "x86_64") {
        c"GLIBC_2.2.5"
    } else {
        c"GLIBC_2.17"
    };
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    // SAFETY: both names end in NUL, and the symbol is `dlsym`.
    unsafe {
        let find = || system::dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), VERSION.as_ptr());
        std::mem::transmute::<Address, Dlsym>(remembered(&REAL, find))
    }
}

unsafe extern "C" fn hooked_dlsym(library: Address, name: *const c_char) -> Address {
    // SAFETY: the arguments are those of the program's call of `dlsym`.
    let (hook, find) = unsafe {
        (hook_named(CStr::from_ptr(name)), |library| {
            real_dlsym()(library, name)
        })
    };
    let Some(hook) = hook else {
        return find(library);
    };
    let in_driver = hook.symbol.address();
    match find(library) {
        // The shim's export must not make a program believe that there is a driver. As a tail call, this would
        // search on from the program, and find that export again.
        found if in_driver.is_null() && found == (hook.export)() => black_box(find(RTLD_NEXT)),
        found if !found.is_null() && found == in_driver => (hook.replacement)(),
        found => found,
    }
}

/// Sanitizers and allocators ask with `RTLD_NEXT` before they can serve any other call, so that is tested first.
unsafe extern "C" fn choose_dlsym(library: Address, name: *const c_char) -> Dlsym {
    // SAFETY: a name ends in NUL, so it has a second byte unless its first is that.
    let is_hooked = library != RTLD_NEXT
        && unsafe {
            *name as u8 == b'c'
                && *name.add(1) as u8 == b'u'
                && hook_named(CStr::from_ptr(name)).is_some()
        };
    if is_hooked {
        hooked_dlsym
    } else {
        real_dlsym()
    }
}

/// Jumps to the chosen function, because the real one finds the caller's scope from its return address.
#[cfg(all(
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(library: Address, name: *const c_char) -> Address {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        // The third push aligns the stack.
        "push rdi; push rsi; push rax",
        "call {}",
        "pop rsi; pop rsi; pop rdi",
        "jmp rax",
        sym choose_dlsym
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x0, x1, [sp, -32]!",
        "str x30, [sp, 16]",
        "bl {}",
        "mov x16, x0",
        "ldr x30, [sp, 16]",
        "ldp x0, x1, [sp], 32",
        "br x16",
        sym choose_dlsym
    );
}
