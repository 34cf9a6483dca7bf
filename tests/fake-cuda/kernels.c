// The kernels of the stand-in driver. `rebuild` makes PTX of them for programs to load, and the driver runs them
// as native code, so a replay in the emulator is held to an independent result.
#ifdef __NVPTX__
#define KERNEL __attribute__((nvptx_kernel))
#define THREAD (__nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x())
#else
#define KERNEL static
static _Thread_local unsigned THREAD;
#endif

struct __attribute__((packed)) Packed {
    char tag;
    unsigned *data;
};

unsigned factor = 1;
unsigned *remote;

KERNEL void add(unsigned *x, unsigned amount) { x[THREAD] += amount; }
KERNEL void add_one(unsigned *x) { x[THREAD] += 1; }
KERNEL void scale(unsigned *x) { x[THREAD] *= factor; }
KERNEL void gather(unsigned **rows) { rows[0][THREAD] += rows[1][THREAD] + remote[THREAD]; }
KERNEL void unpack(struct Packed packed) { packed.data[THREAD] += packed.tag; }
KERNEL void unmask(unsigned *x, unsigned long masked) { x[THREAD] += ((unsigned *)~masked)[THREAD]; }
KERNEL void pick(unsigned *index, unsigned *x) { x[THREAD] = index[index[1] - 1] + THREAD; }
KERNEL void from_one(unsigned *x, unsigned long flag) { x[THREAD + 1] += flag != 0; }
KERNEL void wait_for_host(volatile unsigned *flag) {
    while (!flag[0]) {
    }
}
