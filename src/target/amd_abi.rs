//! AMD's dispatch ABI, as the "AMDGPU Usage" guide of LLVM and the HSA specification define it.
