// The little that the examples need of HIP or CUDA, so that clang builds them with neither SDK.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))

#ifdef __AMDGPU__
static __device__ inline unsigned thread_id() { return __builtin_amdgcn_workitem_id_x(); }
static __device__ inline unsigned group_id() { return __builtin_amdgcn_workgroup_id_x(); }
static __device__ inline unsigned group_size() { return __builtin_amdgcn_workgroup_size_x(); }
static __device__ inline void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#else
static __device__ inline unsigned thread_id() { return __nvvm_read_ptx_sreg_tid_x(); }
static __device__ inline unsigned group_id() { return __nvvm_read_ptx_sreg_ctaid_x(); }
static __device__ inline unsigned group_size() { return __nvvm_read_ptx_sreg_ntid_x(); }
static __device__ inline void barrier() { __syncthreads(); }
#endif
