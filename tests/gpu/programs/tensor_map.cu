// Scales a matrix through tensor maps that the driver encodes. Its cubin has them at other offsets than its PTX.
#include <cuda.h>
#include <cuda/barrier>
#include <numeric>
#include <vector>

namespace tma = cuda::device::experimental;
using Barrier = cuda::barrier<cuda::thread_scope_block>;
constexpr int ROWS = 40, COLUMNS = 72, TILE = 32;

__global__ void scale(const __grid_constant__ CUtensorMap from, int factor, const __grid_constant__ CUtensorMap to) {
  __shared__ alignas(1024) int tile[TILE * TILE];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ Barrier arrived;
  const int x = blockIdx.x * TILE, y = blockIdx.y * TILE;
  if (threadIdx.x == 0) {
    init(&arrived, blockDim.x);
    tma::fence_proxy_async_shared_cta();
  }
  __syncthreads();
  if (threadIdx.x == 0) tma::cp_async_bulk_tensor_2d_global_to_shared(tile, &from, x, y, arrived);
  arrived.wait(threadIdx.x == 0 ? cuda::device::barrier_arrive_tx(arrived, 1, sizeof tile) : arrived.arrive());
  // The sum shows where the swizzle put each element.
  for (int i = threadIdx.x; i < TILE * TILE; i += blockDim.x) tile[i] = tile[i] * factor + i;
  tma::fence_proxy_async_shared_cta();
  __syncthreads();
  if (threadIdx.x == 0) {
    tma::cp_async_bulk_tensor_2d_shared_to_global(&to, x, y, tile);
    tma::cp_async_bulk_commit_group();
    tma::cp_async_bulk_wait_group_read<0>();
  }
}

CUtensorMap matrix() {
  std::vector<int> values(ROWS * COLUMNS);
  std::iota(values.begin(), values.end(), 0);
  void *address, *encode;
  cudaMalloc(&address, values.size() * sizeof(int));
  cudaMemcpy(address, values.data(), values.size() * sizeof(int), cudaMemcpyHostToDevice);
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault);
  const cuuint64_t shape[] = {COLUMNS, ROWS}, stride = COLUMNS * sizeof(int);
  const cuuint32_t box[] = {TILE, TILE}, steps[] = {1, 1};
  CUtensorMap map;
  reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
      &map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, address, shape, &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

int main() {
  scale<<<dim3(3, 2), 128>>>(matrix(), 3, matrix());
  return cudaDeviceSynchronize();
}
