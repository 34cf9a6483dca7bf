//! What the fuzz targets and the property tests do with arbitrary bytes. Errors are expected;
//! a panic, a hang or a huge allocation is a bug.

use crate::arch::occupancy;
use crate::image::triton::Sidecar;
use crate::image::{
    Binary, Contents, Image, ImageKind, Signature, example_arguments, match_name, ptx,
};
use std::path::Path;

/// Host files, archives, fatbins, bundles and offload binaries, and the images in them.
pub fn containers(bytes: &[u8]) {
    // An image may claim up to 1 GiB, which libFuzzer would count as allocated.
    const LARGEST_LOADED: u64 = 16 << 20;
    let binary = Binary::from_bytes(Path::new("input"), bytes.to_vec());
    assert!(!binary.why_empty().is_empty());
    let small = binary
        .entries
        .iter()
        .filter(|entry| entry.size <= LARGEST_LOADED);
    for entry in small.take(8) {
        if let Ok(image) = binary.load(entry) {
            assert!(image.bytes.len() as u64 <= entry.size);
            exercise(&image);
        }
    }
}

/// AMD code objects and cubins.
pub fn images(bytes: &[u8]) {
    image(ImageKind::Hsaco, bytes);
    image(ImageKind::Cubin, bytes);
}

/// PTX, Triton's JSON, mangled names and target ids.
pub fn text(bytes: &[u8]) {
    image(ImageKind::Ptx, bytes);
    // Linked with itself, a module has a rival for every name. Long texts would only slow the mutation tests.
    if let Some(target) = ptx::header_target(bytes).filter(|_| bytes.len() < 2048) {
        let _ = ptx::link::link(&[bytes.into(), bytes.into()], &target);
    }
    if let Ok(name) = str::from_utf8(bytes) {
        let _ = Sidecar::parse(name);
        let _ = name.parse::<crate::arch::Target>();
        if let Some(signature) = Signature::of(name) {
            match_name("a", name, &signature.demangled);
        }
    }
}

/// A container can call any bytes an image of any kind.
fn image(kind: ImageKind, bytes: &[u8]) {
    if Contents::skim(kind, bytes).is_ok()
        && let Ok(image) = Image::parse(bytes.to_vec())
    {
        exercise(&image);
    }
}

/// Checks what launchers rely on.
fn exercise(image: &Image) {
    for symbol in image.symbols() {
        assert!(symbol.initial.len() as u64 <= symbol.size);
    }
    for kernel in &image.kernels {
        for param in &kernel.params {
            assert!(param.offset + param.size <= kernel.argument_bytes);
        }
        // A tensor map's example is followed by a flag for its buffer.
        let words = example_arguments(kernel, kernel.user_params(), 64);
        assert_eq!(
            words.matches(' ').count() - 2 * words.matches(" --buffer ").count(),
            kernel.user_params().len()
        );
        if let Some(found) = occupancy(image.target.arch(), &kernel.usage(), 256, 1024) {
            assert!(found.warps_per_unit <= found.max_warps_per_unit);
        }
    }
}
