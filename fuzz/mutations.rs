//! Seeded property tests: the fuzz targets, on damaged copies of every fixture.

use super::parsers;
use crate::image::{Binary, Image};
use rng::Rng;
use std::path::{Path, PathBuf};

#[allow(dead_code, reason = "other suites use the rest")]
#[path = "../tests/support/rng.rs"]
mod rng;

/// The files of this folder differ most, so they get more mutants than the others.
const FORMATS: &str = "tests/fixtures/formats";

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(FORMATS).join(name)).unwrap()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(items) => items
            .flat_map(|item| files_under(&item.unwrap().path()))
            .collect(),
        Err(_) => vec![path.into()],
    }
}

fn mutant(original: &[u8], seed: u64) -> Vec<u8> {
    let (mut bytes, mut random) = (original.to_vec(), Rng::new(seed));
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
    let folder = Path::new(name).parent().filter(|_| name.contains('/'));
    let is_thorough = folder.is_none_or(|folder| folder == Path::new(FORMATS));
    for seed in 0..if is_thorough { 1000 } else { 100 } {
        let outcome = std::panic::catch_unwind(|| parser(&mutant(original, seed)));
        assert!(outcome.is_ok(), "{name} with seed {seed}");
    }
}

#[test]
fn no_damage_to_a_file_makes_a_reader_panic() {
    let mut counts = [0; 3];
    for path in ["tests/fixtures", "examples"]
        .map(Path::new)
        .into_iter()
        .flat_map(files_under)
    {
        let bytes = std::fs::read(&path).unwrap();
        let kind = match path.extension().unwrap_or_default().to_str().unwrap() {
            "hsaco" | "cubin" => 0,
            "ptx" => 1,
            "fatbin" | "bundle" | "hipfb" | "offload" | "o" | "so" | "a" | "dll" | "lib"
            | "host" => 2,
            _ => {
                let format = Binary::from_bytes(&path, bytes).format;
                assert_eq!(format, None, "{} is left out", path.display());
                continue;
            }
        };
        let parser = [parsers::images, parsers::text, parsers::containers][kind];
        survives(&path.to_string_lossy(), &bytes, parser);
        counts[kind] += 1;
    }
    let [images, texts, containers] = counts;
    assert!(
        images >= 180 && texts >= 18 && containers >= 25,
        "{counts:?}"
    );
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
