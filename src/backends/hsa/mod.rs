//! AMD GPUs through ROCr.
