//! Seeded property tests: the fuzz targets, on damaged copies of every fixture.

#[path = "../../../fuzz/parsers.rs"]
mod parsers;

use super::{FIXTURES, fixture};
use offload::image::Image;

const MUTANTS_PER_FILE: u64 = 1000;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }
}

fn mutant(original: &[u8], seed: u64) -> Vec<u8> {
    let (mut bytes, mut random) = (original.to_vec(), Random(seed));
    for _ in 0..=random.below(4) {
        // Headers are at the start of a file, and ELF's tables at the end.
        let span = [bytes.len(), bytes.len().min(128), bytes.len().min(1500)][random.below(3)];
        let at = [random.below(span), bytes.len() - 1 - random.below(span)][random.below(2)];
        let field = at..bytes.len().min(at + (1 << random.below(4)));
        match random.below(8) {
            0 => bytes.truncate(at + 1),
            1 | 2 => bytes[field].fill(0xff),
            3 => bytes[field].fill(0),
            4 => bytes[at] = original[random.below(original.len())],
            _ => bytes[at] ^= 1 << random.below(8),
        }
    }
    bytes
}

fn survives(name: &str, original: &[u8], parser: fn(&[u8])) {
    for seed in 0..MUTANTS_PER_FILE {
        let outcome = std::panic::catch_unwind(|| parser(&mutant(original, seed)));
        assert!(outcome.is_ok(), "{name} with seed {seed}");
    }
}

#[test]
fn no_damage_to_a_file_makes_a_reader_panic() {
    for file in std::fs::read_dir(FIXTURES).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let parser = match name.rsplit('.').next().unwrap() {
            "hsaco" | "cubin" => parsers::images,
            "ptx" => parsers::text,
            "fatbin" | "bundle" | "offload" | "o" | "so" | "a" | "dll" => parsers::containers,
            _ => continue,
        };
        survives(&name, &fixture(&name), parser);
    }
}

#[test]
fn no_damage_to_a_name_or_sidecar_makes_a_reader_panic() {
    survives(
        "a sidecar",
        &fixture("triton/3.6.0-cuda/add.json"),
        parsers::text,
    );
    for kernel in Image::parse(fixture("kernels-sm_80.ptx")).unwrap().kernels {
        survives(&kernel.name, kernel.name.as_bytes(), parsers::text);
    }
}

/// A driver is given no length, so it would read past the end of a cut image.
#[test]
fn no_cut_image_loads() {
    for name in [
        "local-v2.hsaco",
        "local-v6.hsaco",
        "pressure-8.cubin",
        "triton/3.2.0-cuda/add.cubin",
    ] {
        let bytes = fixture(name);
        assert!(Image::parse(bytes.clone()).is_ok());
        for length in 0..bytes.len() {
            assert!(
                Image::parse(bytes[..length].to_vec()).is_err(),
                "{name} cut to {length} bytes"
            );
        }
    }
}
