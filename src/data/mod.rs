//! Typed values, the arrays made of them, and their comparison.

mod array;
mod compare;
mod element;
mod fill;
mod minifloat;
pub mod npy;
mod source;

pub use array::{Array, shape_text};
pub use compare::{Comparison, Difference, Tolerance};
pub use element::{ElementType, Number};
pub use source::expand_home;
