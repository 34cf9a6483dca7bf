// Runs one snippet of machine code in each group, a single wave, between a load and a store of the
// registers that snippets use. instructions/state.rs has the other side of these layouts.
#include "portable.h"

typedef struct { u64 a, b, c, d, vcc, exec, scc; } Scalars;
typedef struct { u64 a, b, c, d; } Lane;
typedef struct { u64 d, shared, global; } LaneResult;
typedef struct { u32 snippet, input; } Job;

enum { SNIPPET_BYTES = 32, BUFFER_LANES = 24 };
extern const char snippets[] __attribute__((visibility("hidden")));

#if WAVE == 32
#define MOVE "s_mov_b32 "
#define EXEC "exec_lo"
#define VCC "vcc_lo"
typedef u32 Mask;
#else
#define MOVE "s_mov_b64 "
#define EXEC "exec"
#define VCC "vcc"
typedef u64 Mask;
#endif

// The last word of a descriptor for raw, range-checked accesses.
#ifdef __GFX9__
#define RAW_BUFFER 0x00020000
#elif defined(__GFX10__)
#define RAW_BUFFER 0x31014000
#else
#define RAW_BUFFER 0x31004000
#endif

static u64 scalar(u64 x) {
  return (u64)__builtin_amdgcn_readfirstlane(x >> 32) << 32 | (u32)__builtin_amdgcn_readfirstlane(x);
}

KERNEL probe(GLOBAL u64 *out, const GLOBAL u64 *in, const GLOBAL Job *jobs, u32 lanes) {
  u32 group = __builtin_amdgcn_workgroup_id_x(), lane = __builtin_amdgcn_workitem_id_x();
  in += jobs[group].input * (7 + 4 * lanes);
  out += group * (4 + 3 * lanes);
  Scalars s = *(const GLOBAL Scalars *)in;
  Lane v = ((const GLOBAL Lane *)(in + 7))[lane];
  GLOBAL LaneResult *results = (GLOBAL LaneResult *)(out + 4);

  // Each lane has a cell in shared and one in global memory, both starting as its C.
  SHARED u64 cells[64];
  cells[lane] = results[lane].global = v.c;
  u64 base = scalar((u64)&results->global);
  u32x4 buffer = {base, base >> 32, BUFFER_LANES * sizeof(LaneResult), RAW_BUFFER};

  u64 d = scalar(s.d);
  Mask vcc = scalar(s.vcc), exec = scalar(s.exec), saved;
  u32 scc = scalar(s.scc);
  __asm volatile(MOVE "%[saved], " EXEC "\n" MOVE VCC ", %[vcc]\n" MOVE EXEC ", %[exec]\n"
                 "s_cmp_lg_u32 %[scc], 0\n"
                 "s_swappc_b64 s[28:29], %[target]\n"
                 "s_cselect_b32 %[scc], 1, 0\n"
                 MOVE "%[vcc], " VCC "\n" MOVE "%[exec], " EXEC "\n" MOVE EXEC ", %[saved]\n"
                 "s_waitcnt 0"
                 : "+{v[10:11]}"(v.a), "+{v[12:13]}"(v.b), "+{v[14:15]}"(v.c), "+{v[16:17]}"(v.d),
                   "+{s[26:27]}"(d), [vcc] "+&s"(vcc), [exec] "+&s"(exec), [scc] "+&s"(scc),
                   [saved] "=&s"(saved)
                 : "{s[20:21]}"(scalar(s.a)), "{s[22:23]}"(scalar(s.b)), "{s[24:25]}"(scalar(s.c)),
                   [target] "s"(scalar((u64)snippets + jobs[group].snippet * SNIPPET_BYTES)),
                   "{v18}"(cells + lane), "{v19}"(lane * (u32)sizeof(LaneResult)),
                   "{v[20:21]}"(&results[lane].global), "{v[22:23]}"((u64 *)(cells + lane)),
                   "{s[44:45]}"(base), "{s[48:51]}"(buffer)
                 : "s28", "s29", "s42", "s43", "v24", "v25", "v26", "v27", "vcc", "scc", "memory");
  results[lane].d = v.d;
  results[lane].shared = cells[lane];
  out[0] = d, out[1] = vcc, out[2] = exec, out[3] = scc;
}
