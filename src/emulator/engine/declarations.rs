//! What a program says of itself that machine code does not. Only the checks ask.

use crate::finding::Finding;
use std::ops::Range;

/// A program that has these also states the orders of its accesses, and the scopes of its fences.
pub struct Declarations {
    /// Private variables of functions that never run at once may overlap. Those on the stack are left out.
    pub variables: Vec<Variable>,
    /// True if the lanes of a wave need a barrier between their accesses, as waves do.
    pub lanes_can_race: bool,
    /// True if it calls a `malloc` that takes each block from the [arena](super::memory::Arena).
    pub has_heap: bool,
}

/// It lies in shared memory or in private memory.
pub struct Variable {
    pub name: String,
    pub is_shared: bool,
    pub bytes: Range<u32>,
}

impl Variable {
    /// Adds the variable and the offset in it to a finding, and gives the same in words.
    pub fn locate(&self, address: u64, finding: &mut Finding) -> String {
        let offset = address as i64 - i64::from(self.bytes.start);
        (finding.details).insert("variable".to_owned(), self.name.as_str().into());
        finding.details.insert("offset".to_owned(), offset.into());
        format!("offset {offset} in `{}`", self.name)
    }
}

/// The same for an address in shared memory, whether or not it lies in a variable.
pub fn shared_place(
    declared: Option<&Declarations>,
    address: u64,
    finding: &mut Finding,
) -> String {
    let mut variables = declared.iter().flat_map(|declared| &declared.variables);
    match variables.find(|it| it.is_shared && it.bytes.contains(&(address as u32))) {
        Some(variable) => format!("{} (shared memory)", variable.locate(address, finding)),
        None => format!("shared-memory address {address}"),
    }
}
