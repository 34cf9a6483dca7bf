// CUB's device-wide algorithms, whose launches are recorded on a GPU and replayed in the emulator.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <string>
#include <vector>

template <class T> T *on_device(int count) {
  std::vector<T> values(count);
  unsigned state = 1;
  for (T &value : values) value = T((state = state * 1664525 + 1013904223) >> 8);
  T *address;
  cudaMalloc(&address, count * sizeof(T));
  cudaMemcpy(address, values.data(), count * sizeof(T), cudaMemcpyHostToDevice);
  return address;
}

// A first call of an algorithm asks for the size of its scratch memory, and a second runs it.
template <class Algorithm> void run(Algorithm algorithm) {
  void *scratch = nullptr;
  size_t bytes = 0;
  algorithm(scratch, bytes);
  cudaMalloc(&scratch, bytes);
  algorithm(scratch, bytes);
}

// The argument names the algorithm.
int main(int, char **arguments) {
  const std::string name = arguments[1];
  // Several tiles and a part of one, so that blocks look back at their predecessors.
  const int count = 30001;
  unsigned *in = on_device<unsigned>(count), *out = on_device<unsigned>(count);
  float *reals = on_device<float>(count), *real_out = on_device<float>(count);
  run([&](void *scratch, size_t &bytes) {
    if (name == "sum") cub::DeviceReduce::Sum(scratch, bytes, reals, real_out, count);
    if (name == "max") cub::DeviceReduce::Max(scratch, bytes, in, out, count);
    if (name == "scan") cub::DeviceScan::ExclusiveSum(scratch, bytes, in, out, count);
    if (name == "sort_pairs") cub::DeviceRadixSort::SortPairs(scratch, bytes, reals, real_out, in, out, count);
    if (name == "sort_tile") cub::DeviceRadixSort::SortKeys(scratch, bytes, in, out, 1000);
  });
  return cudaDeviceSynchronize();
}
