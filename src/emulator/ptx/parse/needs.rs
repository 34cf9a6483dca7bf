//! Holds instructions and special registers to the module's `.version` and `.target`, as ptxas does.

use crate::arch::Target;
use anyhow::{Result, bail, ensure};

/// A pattern of `needs.txt`, with the start of its line.
struct Feature {
    version: [u32; 2],
    sm: u32,
    suffix: &'static str,
    pattern: &'static str,
}

fn features() -> impl Iterator<Item = Feature> {
    let of_line = |line: &'static str| {
        let mut words = line.split_whitespace();
        let ((major, minor), target) = (words.next()?.split_once('.')?, words.next()?);
        let version = [major.parse().ok()?, minor.parse().ok()?];
        let (sm, suffix) = target.split_at(target.trim_end_matches(['a', 'f']).len());
        let sm = sm.parse().ok()?;
        Some(words.map(move |pattern| Feature {
            version,
            sm,
            suffix,
            pattern,
        }))
    };
    (include_str!("needs.txt").lines().filter_map(of_line)).flatten()
}

impl Feature {
    fn is_used_by(&self, spelling: &str) -> bool {
        let is_among = |choices: &str, word| choices.split('|').any(|choice| choice == word);
        let (mut wanted, mut words) = (self.pattern.split('.'), spelling.split('.'));
        let name = wanted.next().zip(words.next());
        name.is_some_and(|(choices, name)| is_among(choices, name))
            && wanted.all(|choices| words.any(|word| is_among(choices, word)))
    }

    fn is_on(&self, target: &Target) -> bool {
        let sm = target.sm().unwrap_or(0);
        match self.suffix {
            "" => sm >= self.sm,
            "f" => sm >= self.sm && target.to_string().ends_with(['a', 'f']),
            _ => *target == Target::nvidia(self.sm, Some('a')),
        }
    }
}

/// The oldest `.version`, and the number of the oldest `.target`, that have a mnemonic or a special register.
#[cfg(feature = "internals")]
pub fn oldest_with(spelling: &str) -> ([u32; 2], u32) {
    let used = features().filter(|feature| feature.is_used_by(spelling));
    used.fold(([4, 0], 50), |(version, sm), it| {
        (version.max(it.version), sm.max(it.sm))
    })
}

/// What a module's first lines rule out.
pub struct Dialect {
    version: [u32; 2],
    target: Target,
    /// The newest first.
    lacking: Vec<Feature>,
}

impl Dialect {
    pub fn new(version: [u32; 2], target: &Target) -> Self {
        let is_lacking = |it: &Feature| it.version > version || !it.is_on(target);
        let mut lacking = Vec::from_iter(features().filter(is_lacking));
        lacking.reverse();
        Self {
            version,
            target: target.clone(),
            lacking,
        }
    }

    /// `spelling` is a mnemonic, or a special register with its `%`.
    pub fn allow(&self, spelling: &str) -> Result<()> {
        let (target, [major, minor]) = (&self.target, self.version);
        let is_unmasked = (spelling.starts_with("shfl.") || spelling.starts_with("vote."))
            && !spelling.contains(".sync");
        ensure!(
            !is_unmasked || self.version < [6, 4] || target.sm() < Some(70),
            "`{spelling:.200}` needs `.sync` and a mask of lanes from sm_70 on, and the `.target` is {target}"
        );
        let used = || self.lacking.iter().filter(|it| it.is_used_by(spelling));
        let Some(newest) = used().next() else {
            return Ok(());
        };
        let elsewhere = used().filter(|it| !it.is_on(target));
        if let Some(Feature { sm, suffix, .. }) = elsewhere.max_by_key(|it| (it.sm, it.suffix)) {
            let rest = match *suffix {
                "" => " or later",
                "f" => "a, or a later one with `a` or `f`",
                _ => "a",
            };
            bail!(
                "`{spelling:.200}` needs a `.target` of sm_{sm}{rest}, and this is {target}; compile for such a processor"
            );
        }
        bail!(
            "`{spelling:.200}` needs `.version {}.{}` or later, and this is {major}.{minor}; raise it, or use a newer \
             compiler",
            newest.version[0],
            newest.version[1]
        )
    }
}
