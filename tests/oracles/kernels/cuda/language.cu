// What C++ asks of a GPU beyond arithmetic, for blocks of 128 threads with 4 items each.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <new>

#define ITEM (4 * (blockIdx.x * blockDim.x + threadIdx.x))

struct Shape {
  __device__ virtual unsigned area() const = 0;
  __device__ virtual ~Shape() {}
};

struct Square : Shape {
  unsigned side;
  __device__ Square(unsigned side) : side(side) {}
  __device__ unsigned area() const override { return side * side; }
};

struct Strip : Shape {
  unsigned char width;
  unsigned long long length;
  __device__ Strip(unsigned bits) : width(bits), length(bits * 77777ull) {}
  __device__ unsigned area() const override { return width * length >> 9; }
};

__device__ __noinline__ unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ unsigned reversed(unsigned x) { return __brev(x); }
__device__ unsigned ones(unsigned x) { return __popc(x); }
__device__ unsigned shuffled(unsigned x) { return __byte_perm(x, ~x, 0x4261); }
__device__ unsigned (*steps[])(unsigned) = {reversed, ones, shuffled};

struct Parts {
  short low;
  double scaled;
  char digits[5];
};

__device__ __noinline__ Parts split(unsigned x) {
  Parts parts = {short(x), x * 0.5};
  for (char &digit : parts.digits) digit = x % 10, x /= 10;
  return parts;
}

__device__ __noinline__ unsigned pick(Parts parts, unsigned which) {
  return parts.low + unsigned(parts.scaled) + parts.digits[which];
}

extern "C" __global__ void calls(const unsigned *in, unsigned *out) {
  unsigned i = ITEM;
  Shape *shape = in[i] & 1 ? static_cast<Shape *>(new Square(in[i])) : new Strip(in[i]);
  out[i] = shape->area();
  delete shape;
  out[i + 1] = fibonacci(in[i + 1] % 7);
  out[i + 2] = steps[in[i + 2] % 3](in[i + 2]);
  out[i + 3] = pick(split(in[i + 3]), in[i] % 5);
}

__constant__ short primes[] = {2, 3, 5, 7, 11, 13, 17, 19};
__device__ const char *const words[] = {"offload", "warp", "lane"};

__device__ __noinline__ unsigned twice(unsigned *anywhere) { return *anywhere *= 2; }

extern "C" __global__ void spaces(const unsigned *in, unsigned *out) {
  __shared__ unsigned tile[128], counts[8];
  unsigned i = ITEM, t = threadIdx.x, own[8];
  for (unsigned k = 0; k < 8; k++) own[k] = in[i] * primes[k];
  out[i] = tile[t] = in[i + 1];
  if (t < 8) counts[t] = 0;
  unsigned *places[] = {&own[in[i + 1] % 8], &tile[t], &out[i]};
  out[i + 1] = twice(places[in[i + 2] % 3]) + own[t % 8];
  int odd = __syncthreads_count(in[i] & 1);
  atomicAdd(&counts[in[i + 3] % 8], 1);
  __syncthreads();
  out[i + 2] = tile[127 - t] + odd;
  out[i + 3] = counts[t % 8] << 8 | words[in[i] % 3][in[i + 3] % 4];
}

extern "C" __global__ void numbers(const unsigned *in, unsigned *out) {
  unsigned i = ITEM;
  const uint4 x = reinterpret_cast<const uint4 *>(in)[i / 4];
  long long wide = (long long)x.x << 32 | x.y;
  unsigned __int128 product = (unsigned __int128)wide * (wide ^ x.z);
  out[i] = wide / int(x.z | 1) + wide % 1000003 + unsigned(product >> 70);
  switch (x.w % 9) {
    case 0: out[i + 1] = __umulhi(x.x, x.y); break;
    case 1: out[i + 1] = __clzll(wide >> x.z % 64); break;
    case 2: out[i + 1] = __funnelshift_l(x.x, x.y, x.z); break;
    case 3: out[i + 1] = __vaddss4(x.x, x.y); break;
    case 4: out[i + 1] = __dp4a(x.x, x.y, x.z); break;
    case 5: out[i + 1] = __float_as_uint(__ll2float_rd(wide)); break;
    case 6: out[i + 1] = __double2loint(__ddiv_ru(x.x, x.y | 1)); break;
    case 7: out[i + 1] = __float_as_uint(sqrtf(x.x) / float(x.y | 1)); break;
    default: out[i + 1] = __usad(x.x, x.y, x.z);
  }
  __half2 pair = __floats2half2_rn(int(x.x) * 1e-8f, x.y * 1e-9f);
  __half2_raw halves = __hfma2(pair, __lowhigh2highlow(pair), pair);
  out[i + 2] = halves.x << 16 | halves.y;
  out[i + 3] = __bfloat16_as_ushort(__hmul(__uint2bfloat16_rz(x.z), __float2bfloat16(int(x.w) * 1e-3f)));
}
