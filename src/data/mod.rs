//! Typed values, buffers and their comparison.
