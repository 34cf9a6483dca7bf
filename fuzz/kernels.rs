//! Loads arbitrary text as PTX and runs its kernels for a moment. Errors and findings are expected; a panic, a hang
//! or a huge allocation is a bug.

use super::internals::{AddressSpace, Image, Options, Scheduling, ptx};
use std::time::Duration;

/// Gives how many kernels were started.
pub fn run(text: &[u8]) -> usize {
    let mut space = AddressSpace::new(64 << 20);
    let (Ok(image), Ok(module)) = (
        Image::parse(text.to_vec()),
        ptx::Module::load(text, &mut space),
    ) else {
        return 0;
    };
    let Ok(buffer) = space.allocate(4096, "buffer") else {
        return 0;
    };
    let mut started = 0;
    for kernel in image.kernels.iter().take(8) {
        let Ok(program) = module.kernel(&kernel.name) else {
            continue;
        };
        let arguments = (buffer.to_le_bytes()).repeat(kernel.argument_bytes.div_ceil(8) as usize);
        let options = Options {
            scheduling: Scheduling {
                timeout: Some(Duration::ZERO),
                ..Scheduling::default()
            },
            check: text.len().is_multiple_of(2),
            profile: text.len().is_multiple_of(3),
            ..Options::default()
        };
        let launch = ptx::Launch {
            block: [40, 1, 1],
            dynamic_shared: 256,
            ..ptx::Launch::bare(&module, &program, &arguments)
        };
        ptx::dispatch(&space, &launch, &options);
        started += 1;
    }
    started
}
