//! The fuzz target for kernels, on fixtures whose words and lines are shuffled. `OFFLOAD_MUTANTS` sets how many.

use super::FIXTURES;
use crate::support::rng::Rng;
use offload::internals;

#[path = "../../../../fuzz/kernels.rs"]
mod kernels;

const EXTREMES: [&str; 6] = ["0", "-1", "4294967296", "9223372036854775807", "_", "{}"];

/// One kernel of a module, with all that is no kernel.
fn one_kernel(text: &str, random: &mut Rng) -> String {
    let pieces = Vec::from_iter(text.split_inclusive("\n}\n"));
    let is_kernel = |piece: &str| piece.contains(".entry");
    let chosen = random.pick(&Vec::from_iter(pieces.iter().filter(|it| is_kernel(it))));
    let kept = |piece: &&str| match piece.split_once(".entry") {
        Some((before, _)) if piece != chosen => before.to_owned(),
        _ => (*piece).to_owned(),
    };
    pieces.iter().map(kept).collect()
}

fn mutant(text: &str, random: &mut Rng) -> String {
    let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
    for _ in 0..random.between(1, 3) {
        let (at, other) = (random.below(lines.len()), random.pick(&lines));
        let words = |line: &str| {
            let words = line.split(|it: char| !it.is_alphanumeric() && !"_%".contains(it));
            Vec::from_iter(
                words
                    .filter(|it| !it.is_empty())
                    .chain(["0"])
                    .map(str::to_owned),
            )
        };
        let word = random.pick(&words(&lines[at]));
        lines[at] = match random.below(6) {
            0 => String::new(),
            1 => other,
            2 => format!("@p {}", lines[at]),
            3 => lines[at].replacen(&word, random.pick(&EXTREMES), 1),
            _ => lines[at].replacen(&word, &random.pick(&words(&other)), 1),
        };
    }
    lines.join("\n")
}

#[test]
fn no_damage_to_a_kernel_makes_the_emulator_panic() {
    let count = std::env::var("OFFLOAD_MUTANTS").map_or(60, |count| count.parse().unwrap());
    let read = |name| std::fs::read_to_string(format!("{FIXTURES}/{name}.ptx")).unwrap();
    let texts = ["calls", "memory", "warps", "bugs"].map(read);
    let mut started = 0;
    for seed in 0..count {
        let random = &mut Rng::new(seed);
        let text = mutant(
            &one_kernel(&texts[seed as usize % texts.len()], random),
            random,
        );
        let outcome = std::panic::catch_unwind(|| kernels::run(text.as_bytes()));
        started += outcome.unwrap_or_else(|_| panic!("seed {seed}:\n{text}")) as u64;
    }
    assert!(started > count / 5, "only {started} of {count} ran");
}
