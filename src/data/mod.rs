//! Typed values, the arrays made of them, and their comparison.

mod array;
mod changes;
mod compare;
mod convert;
mod element;
mod file;
mod fill;
mod format;
mod fortran;
mod load;
mod minifloat;
pub mod npy;
mod npz;
pub mod parallel;
mod random;
pub mod safetensors;
mod source;
mod tensor;
mod values;
mod vector;

pub use array::{Array, shape_text};
pub use changes::{Changes, ChangesWriter, Frames, Packer, SharedBytes, Unit};
pub use compare::{Comparison, Difference, Tolerance};
pub use element::{ElementType, Number};
pub use file::Location;
pub use format::Format;
pub use minifloat::Minifloat;
pub use source::{Spool, expand_home, file_error};
pub use values::Values;
