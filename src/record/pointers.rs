//! Which words may be pointers to device memory. The driver has the last word, but asking it takes time.

use super::protocol::Span;

/// Small numbers are common in data, and no device memory lies this low.
const LOWEST: u64 = 1 << 32;

/// The program's mapped ranges, in order. A driver reserves the addresses of device memory in the process too.
pub struct Mapped(Vec<Span>);

impl Mapped {
    /// From the text of `/proc/self/maps`.
    pub fn new(maps: &str) -> Self {
        let is_likely = |span: &Span| (LOWEST..1 << 63).contains(&span.address);
        let ranges = Span::mapped(maps).map(|(span, _)| span);
        Self(ranges.filter(is_likely).collect())
    }

    pub fn overlaps(&self, span: Span) -> bool {
        let next = self.0.partition_point(|it| it.end() <= span.address);
        self.0.get(next).is_some_and(|it| it.address < span.end())
    }

    /// The words that lie in a mapped range, or at the end of one.
    pub fn pointers_in(&self, bytes: &[u8]) -> Vec<u64> {
        let mapped = &self.0[..];
        let (Some(first), Some(last)) = (mapped.first(), mapped.last()) else {
            return Vec::new();
        };
        let (low, width) = (first.address, last.end() - first.address);
        let mut pointers = Vec::new();
        for word in bytes.as_chunks().0 {
            let word = u64::from_le_bytes(*word);
            if word.wrapping_sub(low) <= width
                && mapped[mapped.partition_point(|span| span.end() < word)].address <= word
            {
                pointers.push(word);
            }
        }
        pointers
    }

    /// An argument block is small, so any large word of it counts. A packed structure can hold a pointer at any byte.
    pub fn pointers_in_arguments(&self, block: &[u8]) -> Vec<u64> {
        let aligned = block.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let shifted = (1..8).filter_map(|shift| block.get(shift..));
        let shifted = shifted.flat_map(|bytes| self.pointers_in(bytes));
        aligned
            .filter(|&word| word >= LOWEST)
            .chain(shifted)
            .collect()
    }
}
