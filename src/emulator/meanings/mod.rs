//! Functions of one lane that mean the same in every instruction set.

pub mod atomic;
pub mod compare;
pub mod elementary;
pub mod float;
pub mod halves;
pub mod integer;
