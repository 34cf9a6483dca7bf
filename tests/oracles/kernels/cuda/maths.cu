// libdevice's functions, for blocks of 128 threads with 4 items each. An item's number picks its function.
template <class Real> __device__ Real apply(unsigned function, Real x, Real y) {
  switch (function) {
    case 0: return sin(x * 1e6f);
    case 1: return cos(x);
    case 2: return tan(x);
    case 3: return exp(x);
    case 4: return expm1(x / 8);
    case 5: return log(y);
    case 6: return log1p(y);
    case 7: return pow(y, x);
    case 8: return tanh(x);
    case 9: return atan2(x, y);
    case 10: return erf(x / 4);
    case 11: return tgamma(y);
    case 12: return cbrt(x);
    case 13: return fmod(x * 1000, y);
    case 14: return hypot(x, y);
    default: return rsqrt(y);
  }
}

template <class Real> __device__ void each(const unsigned *in, Real *out) {
  for (unsigned k = 0; k < 4; k++) {
    unsigned i = 4 * (blockIdx.x * blockDim.x + threadIdx.x) + k;
    out[i] = apply<Real>(i % 16, short(in[i]) / Real(4096), ((in[i] >> 16) + 1) / Real(8192));
  }
}

extern "C" __global__ void singles(const unsigned *in, float *out) { each(in, out); }
extern "C" __global__ void doubles(const unsigned *in, double *out) { each(in, out); }
