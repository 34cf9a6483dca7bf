//! AMD GPUs through HIP.
