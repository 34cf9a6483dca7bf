//! What a program says of itself that machine code does not. Only the checks ask.

use super::instruction::Use;
use super::row::RowId;
use crate::finding::Finding;
use crate::text::counted;
use std::ops::Range;

/// A program that has these also states the orders of its accesses, and the scopes of its fences.
#[derive(Default)]
pub struct Declarations {
    /// Private variables of functions that never run at once may overlap. Those on the stack are left out.
    pub variables: Vec<Variable>,
    /// True if the lanes of a wave need a barrier between their accesses, as waves do.
    pub lanes_can_race: bool,
    /// True if it calls a `malloc` that takes each block from the [arena](super::memory::Arena).
    pub has_heap: bool,
    /// By function, in the order of the code.
    pub frames: Vec<Frame>,
    /// The row with the end of what each thread uses of its stack.
    pub stack_pointer: Option<RowId>,
    pub barriers: Barriers,
    /// True if it has a copy or a product that reads shared memory asynchronously.
    pub has_asynchronous_reads: bool,
    /// What its instructions do to the registers of asynchronous products, by rising address.
    pub product_steps: Vec<(u64, ProductStep)>,
    /// How many registers those have.
    pub product_registers: usize,
    pub choices: Option<Box<Choices>>,
}

/// A function's private variables, unless they lie on the stack.
pub struct Frame {
    pub function: String,
    /// The address of its first instruction.
    pub start: u64,
    pub bytes: Range<u32>,
    /// The frames of the functions that may call it.
    pub callers: Vec<usize>,
}

/// What the code shows of the barriers that count a whole group.
#[derive(Default)]
pub struct Barriers {
    /// True if they pass nothing between threads, and no branch depends on an argument, on data or on the group.
    pub are_bare: bool,
    /// The addresses of those that lie in loops, each of which has only one way out.
    pub in_plain_loops: Vec<u64>,
    pub is_gone_round: Option<Box<GoneRound>>,
}

/// For the address of the last barrier that some threads came to, if any, and that of one that they then missed:
/// whether they can only have ended by way of code that lies between the missed one and a later one.
pub type GoneRound = dyn Fn(Option<u64>, u64) -> bool + Send + Sync;

/// Its registers have numbers of their own, counted from 0.
pub enum ProductStep {
    Fence,
    /// Closes a batch of products.
    Commit,
    Product {
        sums: Vec<usize>,
        factor: Vec<usize>,
    },
    Read(usize),
    /// From memory that may change, so that a compiler keeps it on its side of a fence.
    Load(usize),
    Compute {
        to: usize,
        from: Vec<usize>,
        /// True if it takes no instruction, once the assembler has given them all one place.
        is_move: bool,
    },
}

/// For the branch at an address.
pub type Choices = dyn Fn(u64) -> Option<Choice> + Send + Sync;

/// The code that a branch leads to, if it only chooses values as a select would.
pub struct Choice {
    /// Where its sides meet again.
    pub join: u64,
    /// What either side may write.
    pub registers: Vec<Use>,
    pub stores: Vec<ChosenStore>,
}

pub struct ChosenStore {
    /// What `offset` is added to. It has its value by the time of the branch.
    pub base: RowId,
    /// True if that is a flat address, and false if it is one in private memory.
    pub is_flat: bool,
    pub offset: i64,
    pub bytes: u32,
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

    /// The same with its size, for an address that lies outside it. One below 0 has wrapped round.
    pub fn locate_overrun(&self, address: u32, finding: &mut Finding) -> String {
        let size = self.bytes.len() as u64;
        (finding.details).insert("allowed".to_owned(), size.into());
        let place = self.locate(address as i32 as u64, finding);
        format!("{place}, which has {}", counted(size, "byte"))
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
