// Cooperative groups, for blocks of 128 threads with 4 items each.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

extern "C" __global__ void tiles(const unsigned *in, unsigned *out) {
  // From sm_80 on, tiles of several warps use the shared memory that the driver reserves instead.
  __shared__ cg::block_tile_memory<128> scratch;
  auto block = cg::this_thread_block(scratch);
  auto warp = cg::tiled_partition<32>(block);
  auto eight = cg::tiled_partition<8>(warp);
  auto two_warps = cg::tiled_partition<64>(block);
  unsigned i = 4 * cg::this_grid().thread_rank();
  out[i] = cg::reduce(warp, in[i], cg::plus<unsigned>());
  out[i + 1] = cg::inclusive_scan(eight, in[i + 1]);
  out[i + 2] = eight.shfl_xor(in[i + 2], 5) + eight.ballot(in[i + 2] & 1);
  out[i + 3] = cg::reduce(two_warps, in[i + 3], cg::greater<unsigned>());
}

extern "C" __global__ void partitions(const unsigned *in, unsigned *out) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  unsigned i = 4 * cg::this_grid().thread_rank();
  auto alike = cg::labeled_partition(warp, in[i] % 5);
  auto side = cg::binary_partition(warp, in[i + 1] & 1);
  out[i] = alike.size() * 100 + alike.thread_rank();
  out[i + 1] = cg::reduce(alike, in[i + 1], cg::bit_xor<unsigned>());
  out[i + 2] = cg::exclusive_scan(side, in[i + 2]);
  out[i + 3] = side.shfl(in[i + 3], 0);
}

extern "C" __global__ void staged(const unsigned *in, unsigned *out) {
  __shared__ alignas(16) unsigned tile[512];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, tile, in + 512 * blockIdx.x, sizeof tile);
  cg::wait(block);
  for (unsigned i = threadIdx.x; i < 512; i += blockDim.x) out[512 * blockIdx.x + i] = tile[511 - i];
}

// Each round reads what another block wrote in the round before.
extern "C" __global__ void whole_grid(const unsigned *in, unsigned *out) {
  auto grid = cg::this_grid();
  unsigned i = grid.thread_rank(), n = grid.size();
  out[i] = in[i];
  for (unsigned round = 1; round < 4; round++) {
    grid.sync();
    out[round * n + i] = 3 * out[(round - 1) * n + (i + 200) % n] + in[round * n + i];
  }
}
