//! What a recording says about the GPU.

use super::api::{SUCCESS, api, number, text};
use std::ffi::CStr;

/// Unlike an index, it holds whichever GPUs the program's environment hides.
pub fn pci_address(agent: u64) -> Option<String> {
    const LOCATION: u32 = 0xa006;
    const DOMAIN: u32 = 0xa00f;

    // SAFETY: agents live as long as the runtime, and both attributes are numbers.
    let get = |attribute| unsafe { number(api().agent_get_info, agent, attribute) };
    let (domain, [function, bus, ..]) = (get(DOMAIN)?, get(LOCATION)?.to_le_bytes());
    Some(format!(
        "{domain:04x}:{bus:02x}:{:02x}.{}",
        function >> 3,
        function & 7
    ))
}

pub fn name(agent: u64) -> String {
    const PRODUCT_NAME: u32 = 0xa009;

    let mut name = [0_u8; 65];
    // SAFETY: the attribute has 64 bytes.
    unsafe { (api().agent_get_info)(agent, PRODUCT_NAME, name.as_mut_ptr().cast()) };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    name.to_string_lossy().into()
}

/// Such as `ROCr 1.14.0`.
pub fn runtime() -> String {
    const BUILD_VERSION: u32 = 0x200;

    let mut version = c"".as_ptr();
    // SAFETY: the attribute is a pointer to text that the library holds.
    let version = unsafe {
        (api().system_get_info)(BUILD_VERSION, (&raw mut version).cast());
        CStr::from_ptr(version).to_string_lossy()
    };
    let number = version.trim_matches('"').split('-').next();
    format!("ROCr {}", number.unwrap_or_default())
}

/// Such as `gfx90a:sramecc+:xnack-`.
pub fn target(agent: u64) -> Option<String> {
    const ISA: u32 = 19;
    const NAME: u32 = 1;

    // SAFETY: the attributes are a handle and its text.
    let name = unsafe {
        let isa = number(api().agent_get_info, agent, ISA)?;
        text(api().isa_get_info, isa, NAME)?
    };
    Some(name.split_once("--")?.1.into())
}

/// With XNACK a kernel may use any of the process's memory, and no call tells of it.
pub fn reaches_all_host_memory() -> bool {
    const SVM_ACCESSIBLE_BY_DEFAULT: u32 = 0x202;

    let mut answer = 0_u8;
    // SAFETY: the attribute is a `bool`.
    let status =
        unsafe { (api().system_get_info)(SVM_ACCESSIBLE_BY_DEFAULT, (&raw mut answer).cast()) };
    status == SUCCESS && answer != 0
}
