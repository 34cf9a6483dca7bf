// CUB's algorithms for a block of 128 threads, each with 4 items.
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>

constexpr int THREADS = 128, ITEMS = 4, TILE = THREADS * ITEMS;
using Load = cub::BlockLoad<unsigned, THREADS, ITEMS, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
using Store = cub::BlockStore<unsigned, THREADS, ITEMS, cub::BLOCK_STORE_WARP_TRANSPOSE>;

// Loads the block's tile, lets `step` work on it with the same shared memory, and stores it.
template <class Algorithm, class Step> __device__ void on_tile(const unsigned *in, unsigned *out, Step step) {
  __shared__ union {
    Load::TempStorage load;
    typename Algorithm::TempStorage work;
    Store::TempStorage store;
  } shared;
  unsigned items[ITEMS];
  Load(shared.load).Load(in + blockIdx.x * TILE, items);
  __syncthreads();
  step(Algorithm(shared.work), items);
  __syncthreads();
  Store(shared.store).Store(out + blockIdx.x * TILE, items);
}

extern "C" __global__ void reduce(const unsigned *in, unsigned *out) {
  using Reduce = cub::BlockReduce<unsigned, THREADS>;
  on_tile<Reduce>(in, out, [](Reduce &&block, unsigned (&items)[ITEMS]) {
    unsigned sum = block.Sum(items);
    if (threadIdx.x == 0) items[0] = sum;
  });
}

extern "C" __global__ void scan(const unsigned *in, unsigned *out) {
  using Scan = cub::BlockScan<unsigned, THREADS>;
  on_tile<Scan>(in, out, [](Scan &&block, unsigned (&items)[ITEMS]) { block.ExclusiveSum(items, items); });
}

extern "C" __global__ void sort(const unsigned *in, unsigned *out) {
  using Sort = cub::BlockRadixSort<unsigned, THREADS, ITEMS>;
  on_tile<Sort>(in, out, [](Sort &&block, unsigned (&items)[ITEMS]) { block.Sort(items); });
}
