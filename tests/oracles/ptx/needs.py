#!/usr/bin/env python3
"""Prints each instruction and special register with the `.version` and the `.target` that ptxas asks for it.

They come from the cases that are held to a GPU, and from OTHERS. All are put in a module of the oldest kind that the
emulator takes, and ptxas complains of each. Where operands make a difference, the least need counts.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import collective
from hardware import table
from spellings import Kernel, candidates, expand

OLDEST = (4, 0), 50
OTHERS = """\
ld.<relaxed,acquire>.<cta,cluster,gpu,sys>.u32 =b32, [%cell]
st.<relaxed,release>.<cta,cluster,gpu,sys>.u32 [%cell], $b32
ld.<weak,volatile,mmio.relaxed.sys,global.nc,global.L2::64B,global.L2::128B,global.L2::256B>.u32 =b32, [%cell]
ld.<shared::cta,shared::cluster,param::entry>.u32 =b32, [%slot]
ld.global.L1::<evict_normal,evict_unchanged,evict_first,evict_last,no_allocate>.u32 =b32, [%cell]
st.<weak,mmio.relaxed.sys,global.L1::evict_last>.u32 [%cell], $b32
ld.global.L2::cache_hint.u32 =b32, [%cell], %cell
.reg .b128 q; <ld,ld.relaxed.gpu,ld.relaxed.sys,ldu>.b128 q, [%cell]
.reg .b128 q; st.b128 [%cell], q; mov.b128 q, {%cell, %cell}; atom.exch.b128 q, [%cell], q
ld.global.v4.f64 {=b64, =b64, =b64, =b64}, [%cell]
atom.<cta,cluster,gpu,sys,relaxed,acquire,release,acq_rel>.add.u32 =b32, [%cell], 1
red.<cta,cluster,gpu,sys,relaxed,release>.add.u32 [%cell], 1
red.add<.f32,.noftz.f16x2,.noftz.bf16x2> [%cell], $b32
red.add.noftz.<f16,bf16> [%cell], $b16
red.add.f64 [%cell], $b64
red.global.add.v2.f32 [%cell], {$b32, $b32}
fence.<sc,acq_rel,acquire,release>.<cta,cluster,gpu,sys>
fence.<proxy.alias,proxy.async,proxy.async.global,mbarrier_init.release.cluster,proxy.tensormap::generic.release.gpu>
membar.<cta,gl,sys,proxy.alias>
<bar,bar.cta,barrier,barrier.cta>.sync 0
bar.warp.sync -1
barrier.cluster.<arrive,arrive.relaxed,arrive.release,wait,wait.acquire>
nanosleep.u32 1
shfl.idx.b32 =b32, $b32, 0, 31; vote.any.pred %p, %p; ldu.u32 =b32, [%cell]
mbarrier.<arrive,arrive_drop><,.release.cta,.release.cluster,.relaxed.cta><,.shared,.shared::cta>.b64 %to, [%cell]
mbarrier.<test_wait,try_wait><,.acquire.cta,.acquire.cluster,.relaxed.cta><,.shared,.shared::cta>.b64 %p, [%cell], %to
mbarrier.test_wait.parity.shared.b64 %p, [%slot], 0
mbarrier.<expect_tx,complete_tx><,.relaxed.cta>.shared.b64 [%slot], 1
cp.async.<ca,cg>.shared<,::cta>.global<,.L2::64B,.L2::128B,.L2::256B> [%slot], [%cell], 16
<st.global,red.global.add>.L2::cache_hint.u32 [%cell], $b32, %cell
<st,red.add>.shared::cta.u32 [%slot], $b32
wmma.load.c.sync.aligned.row.m8n8k4<,.shared::cta>.f64 {=b64, =b64}, [%cell]
activemask.b32 =b32
elect.sync _|%p, -1
L: .branchtargets M; brx.idx %word, L; M: ret
alloca.u64 =b64, 8; stacksave.u64 %to; stackrestore.u64 %to
<cvta,cvta.to>.<param,shared::cta,shared::cluster>.u64 =b64, %cell
isspacep.<param,const,shared::cta,shared::cluster> %p, %cell
prefetch.<global.L2,global.L2::evict_last,tensormap> [%cell]
<applypriority.global.L2::evict_normal,discard.global.L2> [%cell], 128
createpolicy.fractional.L2::evict_last.b64 =b64
griddepcontrol.<wait,launch_dependents>
setmaxnreg.inc.sync.aligned.u32 64
mov.u32 =b32, %<clusterid.x,nclusterid.x,cluster_ctaid.x,cluster_nctaid.x,cluster_ctarank,cluster_nctarank>
mov.u32 =b32, %<clock_hi,total_smem_size,dynamic_smem_size,aggr_smem_size,laneid,reserved_smem_offset_1>
mov.pred %p, %is_explicit_cluster; mov.u64 =b64, %current_graph_exec
"""


def modules():
    spellings = [case for group in candidates() for case in table(group)]
    others = [each for pattern in OTHERS.splitlines() for each in expand(pattern)]
    yield Kernel(spellings + [f".reg .pred %p; {each}" for each in others], 1).text
    for group in collective.GROUPS:
        yield collective.batch(group, collective.cases(group)).text()


def complaints(text):
    """Each statement, with what ptxas says of it."""
    body = text[text.index(".address_size") :].replace(".reqnctapercluster 2, 2, 1", "")
    # A sink for an arrival's result would end ptxas at once.
    body = re.sub(r"(mbarrier\.arrive\S*) _,", r"\1 %x,", body)
    lines = [".version 4.0", ".target sm_50", *body.replace(";", ";\n").splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_text("\n".join(lines))
        command = ["ptxas", "-arch=sm_90", "k.ptx"]
        said = subprocess.run(
            command, check=False, cwd=folder, capture_output=True, text=True
        ).stderr
    if re.search(r"line \d+; fatal", said):
        raise SystemExit(said[-1000:])
    by_line = [""] * len(lines)
    for line, problem in re.findall(r"line (\d+); error *: (.*)", said):
        by_line[int(line) - 1] += problem + "\n"
    return zip(lines, by_line)


def main():
    needs = {}
    for text in modules():
        for statement, said in complaints(text):
            found = re.match(r"[{} ]*(?:\w+: )?(?:@\S+ )?([a-z][\w.:]*)[ ;]", statement)
            if not found:
                continue
            special = re.search(r"Feature '(%\w+)", said)
            versions = re.findall(r"\.version (\d+)\.(\d+)", said)
            targets = re.findall(r"requires \.target sm_(\d+)", said)
            version = max([OLDEST[0], *((int(a), int(b)) for a, b in versions)])
            # For some of what came with sm_90 and sm_90a it names no target.
            targets += [90] * ("not supported on .target" in said)
            need = version, max([OLDEST[1], *map(int, targets)])
            name = special[1] if special else found[1]
            needs[name] = min(needs.get(name, need), need)
    for name, (version, sm) in sorted(needs.items()):
        print(name, *version, sm)


if __name__ == "__main__":
    main()
