//! A real launch, with a checked result, of the kernel in `mirror.c`.

use crate::arch::{Target, Vendor};
use crate::backends::{Backend, DeviceInfo, Emulation, Launch, Unavailable};
use crate::finding::Ending;
use crate::image::{Binary, Image};
use anyhow::{Context, Result, anyhow, bail};
use std::path::Path;

const THREADS: u32 = 128;
const GROUPS: u32 = 2;
const ADDEND: u32 = 0x0100_0001;

/// It has no time limit of its own, because it runs in a worker whose parent has one.
pub fn run(backend: &dyn Backend, device: &DeviceInfo) -> Result<(), Unavailable> {
    let failure = |cause: &str, reason: String, fix: &str| {
        Unavailable::new(&device.backend, cause, reason).with_fix(fix)
    };
    let image = image_for(device).map_err(|error| {
        let fix = "a newer offload may have a test kernel for it";
        failure("test-no-image", format!("{error:#}"), fix)
    })?;
    let input: Vec<u32> = (0..THREADS * GROUPS).map(|position| position * 3).collect();
    let output = mirror(backend, device, &image, &input).map_err(|error| {
        let fix = "check that no other process holds the GPU or its memory, and look for GPU errors in `dmesg`";
        failure("test-failed", format!("the test launch failed: {error:#}"), fix)
    })?;
    let expected = input
        .chunks(THREADS as usize)
        .flat_map(|group| group.iter().rev());
    let wrong = expected
        .zip(&output)
        .filter(|&(before, after)| before + ADDEND != *after)
        .count();
    if wrong > 0 {
        let reason = format!(
            "the test kernel got {wrong} of {} values wrong",
            input.len()
        );
        let fix = "undo any override of the GPU's architecture; if there is none, take the GPU out of service";
        return Err(failure("test-wrong-result", reason, fix));
    }
    Ok(())
}

fn image_for(device: &DeviceInfo) -> Result<Image> {
    let bytes: &[u8] = match device.vendor {
        Vendor::Amd if device.target.starts_with("gfx117") => {
            include_bytes!("mirror-gfx11-7.hsaco")
        }
        Vendor::Amd => include_bytes!("mirror.bundle"),
        Vendor::Nvidia => include_bytes!("mirror.ptx"),
    };
    let binary = Binary::from_bytes(Path::new("the test kernel"), bytes.into());
    let target: Target = device.target.parse().map_err(|error| anyhow!("{error}"))?;
    let (_, entry) = (binary.entries.iter())
        .filter_map(|entry| Some((entry.runs_on(&target).ok()?, entry)))
        .max_by_key(|(rank, _)| *rank)
        .with_context(|| {
            format!("there is no test kernel for {target}, so the GPU was not tested")
        })?;
    binary.load(entry)
}

fn mirror(
    backend: &dyn Backend,
    device: &DeviceInfo,
    image: &Image,
    input: &[u32],
) -> Result<Vec<u32>> {
    let kernel = &image.kernels[0];
    let mut gpu = backend.open(device)?;
    let module = gpu.load(image)?;
    let mut bytes: Vec<u8> = input.iter().flat_map(|word| word.to_le_bytes()).collect();
    let words = gpu.allocate(bytes.len() as u64, "the test buffer")?;
    gpu.write(words.address, &bytes)?;
    let launch = Launch {
        kernel,
        file: None,
        loaded: gpu.kernel(module, kernel)?,
        grid: [GROUPS, 1, 1],
        block: [THREADS, 1, 1],
        cluster: None,
        cooperative: false,
        dynamic_shared: THREADS * 4,
        stack_bytes: None,
        heap_bytes: None,
        attributes: Default::default(),
        arguments: &[&words.address.to_le_bytes()[..], &ADDEND.to_le_bytes()].concat(),
        timeout: None,
        emulation: Emulation::default(),
        leads: None,
    };
    let completion = gpu.launch(&launch)?;
    if completion.ending != Ending::Finished {
        let cause = completion.findings.first();
        bail!(
            "{}",
            cause.map_or("the kernel did not finish", |finding| &finding.message)
        );
    }
    gpu.read(words.address, &mut bytes)?;
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backends::emu::Emulator;

    #[test]
    fn the_test_kernel_passes_on_every_emulated_target() {
        for device in Emulator.devices().unwrap() {
            assert_eq!(run(&Emulator, &device), Ok(()), "{}", device.id);
        }
    }
}
