"""The cases of asynchronous copies, mbarriers and clusters. Each is a function that adds itself to a `Batch`.

A case starts with 2 KiB of a pool in the tile, and others in its results. It gives back both.
"""

import math
import zlib
from functools import partial
from itertools import product

SIZE = 2048
TX = "mbarrier::complete_tx::bytes"
WAIT = "{ again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 %p, [gate], 0; @!%p bra again; }"
FLUSH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"

# By PTX's number for them: a tensor map's types, each with its pool and its size.
ELEMENTS = [
    ("u8", "u8", 1),
    ("u16", "u8", 2),
    ("u32", "u8", 4),
    ("s32", "u8", 4),
    ("u64", "u8", 8),
    ("s64", "u8", 8),
]
ELEMENTS += [
    ("f16", "f16", 2),
    ("f32", "f32", 4),
    ("f32.ftz", "f32", 4),
    ("f64", "f64", 8),
    ("bf16", "bf16", 2),
]
ELEMENTS += [("tf32", "f32", 4), ("tf32.ftz", "f32", 4)]
INTEGER_REDUCTIONS = [
    "add.u32",
    "add.s32",
    "add.u64",
    "inc.u32",
    "dec.u32",
    "and.b32",
    "or.b32",
    "xor.b32",
]
INTEGER_REDUCTIONS += ["min.u32", "max.u32", "min.s32", "max.s32"]


def case(body, batch, kind="u8", arrivals=1):
    """In `body`, `%y` points to the pool, `%v` is the thread's own 16 bytes of the tile, and `gate` is a barrier."""
    meet = "fence.proxy.async; " + (MEET if batch.directives else "bar.sync 0;")
    text = (
        f"{meet}{batch.fill(kind, 0, SIZE)} add.u64 %y, %in, {batch.pool(kind) + SIZE};"
    )
    text += (
        "mad.wide.u32 %x, %thread, 16, %y; ld.global.v4.b32 {%r0,%r1,%r2,%r3}, [%x];"
    )
    text += (
        "mad.wide.u32 %x, %thread, 16, %out; st.global.v4.b32 [%x], {%r0,%r1,%r2,%r3};"
    )
    text += f"@%first mbarrier.init.shared::cta.b64 [gate], {arrivals}; fence.mbarrier_init.release.cluster;"
    text += (
        f"mad.lo.u32 %v, %thread, 16, %tile; mov.u32 %w, gate; {meet}\n{body}\n{meet}"
    )
    batch.add(
        f"{text} @%first mbarrier.inval.shared::cta.b64 [gate]; {batch.dump(SIZE, SIZE)}",
        2 * SIZE,
    )


def expect(size):
    return f"@%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [gate], {size};"


def thread_copies():
    source = "mad.wide.u32 %x, %thread, 32, %y; createpolicy.fractional.L2::evict_last.b64 %z, 1.0;"
    waits = [
        "cp.async.wait_all;",
        "cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1;",
    ]
    hints = [
        ("shared", "", ""),
        ("shared::cta", ".L2::128B", ""),
        ("shared", ".L2::cache_hint", ", %z"),
    ]
    for at, (cache, size, limit) in enumerate(
        product(["ca", "cg"], [4, 8, 16], ["", ", %u", ", %q"])
    ):
        if cache == "ca" or size == 16:
            space, hint, policy = hints[at // 2 % 3]
            copy = f"cp.async.{cache}.{space}.global{hint} [%v], [%x+16], {size}{limit}{policy};"
            limits = f"rem.u32 %u, %thread, {size + 1}; setp.lt.u32 %q, %u, 3;"
            yield copy, partial(case, f"{source} {limits} {copy} {waits[at % 2]}")
    copy = f"{source} cp.async.cg.shared.global [%v], [%x], 16;"
    for form, rest in [(".noinc", ""), ("", "mbarrier.arrive.shared.b64 _, [gate];")]:
        arrive = f"cp.async.mbarrier.arrive{form}.shared.b64 [gate];"
        yield arrive, partial(case, f"{copy} {arrive} {rest} {WAIT}", arrivals=128)


def barrier_steps():
    """One thread takes each step, and notes whether each parity's phase and that of its last arrival are complete."""
    on = ".shared::cta.b64"
    sequences = {
        "arrive": [f"arrive{on} %z, [gate]"] * 4
        + [f"arrive.release.cta{on} %z, [gate], 2", f"arrive{on} %z, [gate], 3"],
        "generic": [
            "arrive.b64 %z, [%y]",
            "arrive.relaxed.cluster.b64 %z, [%y], 2",
            "arrive_drop.b64 %z, [%y], 2",
        ],
        "arrive_drop": [f"arrive_drop{on} %z, [gate]"] + [f"arrive{on} %z, [gate]"] * 6,
        "noComplete": [
            f"arrive.noComplete{on} %z, [gate], 1",
            f"arrive_drop.noComplete{on} %z, [gate], 1",
        ]
        + [f"arrive{on} %z, [gate]"] * 3,
        "expect_tx": [
            f"arrive.expect_tx{on} %z, [gate], 100",
            f"expect_tx.relaxed.cta{on} [gate], 28",
        ]
        + [f"arrive{on} %z, [gate], 2"]
        + [f"complete_tx.relaxed.cta{on} [gate], 64"] * 3
        + [
            f"arrive{on} %z, [gate], 2",
            f"arrive_drop.expect_tx{on} %z, [gate], 64",
            f"arrive{on} %z, [gate], 2",
        ],
    }
    for name, steps in sequences.items():
        body = "@!%first bra done; cvta.shared.u64 %y, gate;"
        tests = [
            f"test_wait.parity{on} %p, [gate], 0",
            f"try_wait.parity{on} %p, [gate], 1, 100",
        ]
        tests += [f"test_wait{on} %p, [gate], %z", "try_wait.b64 %p, [%y], %z"]
        for at, step in enumerate(steps):
            body += f"mbarrier.{step};"
            for place, test in enumerate(tests):
                body += f"mbarrier.{test}; selp.u32 %u, 1, 0, %p; st.shared.u32 [tile+{32 * at + 4 * place}], %u;"
            body += (
                f"mbarrier.pending_count.b64 %u, %z; st.shared.u32 [tile+{32 * at + 16}], %u;"
                * ("noComplete" in step)
            )
        yield f"mbarrier: {name}", partial(case, body + "done:", arrivals=3)


def bulk_copies():
    for space in ["cta", "cluster"]:
        copy = f"cp.async.bulk.shared::{space}.global.{TX} [%tile+48], [%y+16], 1200, [%w];"
        yield copy, partial(case, f"{expect(1200)} @%first {copy} {WAIT}")
    copy = "cp.async.bulk.global.shared::cta.bulk_group [%out+32], [%tile+16], 1040;"
    yield (
        copy,
        partial(
            case,
            f"@%first cp.async.bulk.prefetch.L2.global [%y], 64; @%first {copy} {FLUSH}",
        ),
    )
    floats = ["add.f32", "add.f64"] + [
        f"{it}.{kind}" for it in ["add.noftz", "min", "max"] for kind in ["f16", "bf16"]
    ]
    wide = ["and.b64", "or.b64", "xor.b64", "min.u64", "max.u64", "min.s64", "max.s64"]
    for operation in INTEGER_REDUCTIONS + wide + floats:
        copy = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation} [%out], [%tile], 1024;"
        kind = operation.split(".")[-1] if operation in floats else "u8"
        yield copy, partial(case, f"@%first {copy} {FLUSH}", kind=kind)


def make_map(
    slot, base, element, sizes, box, every=(), swizzle=0, interleave=0, fill=0
):
    """The first warp makes a map, and `%z` then points to it."""
    fields = [
        f"global_address.b64 {base}",
        f"rank.b32 {len(sizes) - 1}",
        f"elemtype.b32 {element}",
    ]
    fields += [
        f"interleave_layout.b32 {interleave // 16}",
        f"swizzle_mode.b32 {[0, 32, 64, 128].index(swizzle)}",
    ]
    fields.append(f"fill_mode.b32 {fill}")
    stride = interleave or ELEMENTS[element][2]
    for axis, (size, length, step) in enumerate(
        zip(sizes, box, [*every, 1, 1, 1, 1, 1])
    ):
        fields += [
            f"global_dim.b32 {axis}, {size}",
            f"box_dim.b32 {axis}, {length}",
            f"element_stride.b32 {axis}, {step}",
        ]
        fields += [f"global_stride.b64 {axis - 1}, {stride}"] * (axis > 0)
        stride = -(-stride * size // 32) * 32
    text = "setp.ge.u32 %p, %thread, 32; mad.wide.u32 %z, %group, 128, %maps;"
    text += f"add.u64 %z, %z, {1024 * slot}; @%p bra made; mov.u32 %u, map; mad.lo.u32 %u, %thread, 4, %u;"
    text += "st.shared.u32 [%u], 0; bar.warp.sync -1;\n"
    for field in fields:
        (name, kind), operands = field.split(" ")[0].split("."), field.split(" ", 1)[1]
        text += f"@%first tensormap.replace.tile.{name}.shared::cta.b1024.{kind} [map], {operands};\n"
    text += "bar.warp.sync -1; tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
    return (
        text
        + " [%z], [map], 128; fence.proxy.tensormap::generic.acquire.gpu [%z], 128; made: bar.sync 0;\n"
    )


def tensor_case(
    operation, element=2, sizes=(24, 12), box=(8, 4), at=(4, 1), offset=0, **more
):
    name, kind, size = ELEMENTS[element]
    where, tile, rank = (
        f"[%z, {{{', '.join(map(str, at))}}}]",
        f"[%tile+{offset}]",
        f"{len(sizes)}d",
    )
    counts = [
        -(-length // step)
        for length, step in zip(box, [*more.get("every", ()), 1, 1, 1, 1, 1])
    ]
    if more.get("interleave"):
        size, counts[-2] = more["interleave"], 1
    else:
        counts[0] = box[0]
    announce = expect(size * math.prod(counts))
    load = f"cp.async.bulk.tensor.{rank}.shared::cluster.global.tile.{TX}"
    copy = {
        "load": f"{announce} @%first {load} {tile}, {where}, [%w]; {WAIT}",
        "store": f"@%first cp.async.bulk.tensor.{rank}.global.shared::cta.bulk_group {where}, {tile}; {FLUSH}",
        "multicast": f"{announce} mov.u32 %u, %cluster_ctarank; setp.eq.and.u32 %q, %u, 2, %first;"
        f"@%q {load}.multicast::cluster {tile}, {where}, [%w], 15; {WAIT}",
    }.get(operation)
    reduce = (
        f"cp.reduce.async.bulk.tensor.{rank}.global.shared::cta.{operation}.bulk_group"
    )
    copy = copy or f"@%first {reduce} {where}, {tile}; {FLUSH}"

    def add(batch):
        base = "%y" if operation in ("load", "multicast") else "%out"
        case(
            make_map(len(batch.sizes), base, element, sizes, box, **more) + copy,
            batch,
            kind,
        )

    shapes = " ".join(
        f"{key} {value}"
        for key, value in {"box": box, "at": at, "offset": offset, **more}.items()
        if value
    )
    return f"tensor {operation}: {name} {sizes} {shapes}", add


def tensor_copies():
    for operation in ["load", "store"]:
        for rank in range(1, 6):
            sizes, box = (10, 3, 2, 2, 2)[:rank], (8, 2, 2, 1, 2)[:rank]
            for at in [(0, 0, 0, 0, 0), (4, 2, 1, 1, 0), (-4, -1, 0, 0, 1)][
                : 2 + (operation == "load")
            ]:
                yield tensor_case(operation, 2, sizes, box, at[:rank])
        for element, (_, _, size) in enumerate(ELEMENTS):
            fill = int(element >= 6)
            yield tensor_case(
                operation,
                element,
                (80 // size + 1, 12),
                (96 // size, 10),
                (16 // size, 3),
                fill=fill,
            )
        for swizzle, offset, is_narrow in product(
            [32, 64, 128], [0, 128], [False, True]
        ):
            box = (4 if is_narrow else swizzle // 4, 11)
            yield tensor_case(
                operation, sizes=(40, 12), box=box, offset=offset, swizzle=swizzle
            )
        for every in [(1, 2), (2, 3), (8, 8)]:
            yield tensor_case(operation, box=(16, 10), every=every)
        for interleave, sizes, every in product(
            [16, 32], [(5, 3, 3), (3, 3, 2, 2)], [(), (2,)]
        ):
            box, at = (4, 2, 2, 2)[: len(sizes)], (1, 1, 1, 0)[: len(sizes)]
            yield tensor_case(
                operation,
                2,
                sizes,
                box,
                at,
                interleave=interleave,
                swizzle=32 * (interleave == 32),
                every=every,
            )
    reductions = {"add": [2, 3, 4, 6, 7, 8, 9, 10, 11, 12], "inc": [2], "dec": [2]}
    reductions |= {name: [2, 3, 4, 5, 6, 10] for name in ["min", "max"]}
    reductions |= {name: [2, 3, 4] for name in ["and", "or", "xor"]}
    for operation, elements in reductions.items():
        for element in elements:
            size, swizzle = (
                ELEMENTS[element][2],
                64 * (zlib.crc32(f"{operation}{element}".encode()) % 2),
            )
            yield tensor_case(
                operation,
                element,
                (72 // size, 12),
                (64 // size, 12),
                (16 // size, 1),
                swizzle=swizzle,
            )


def copies():
    for each in [thread_copies, barrier_steps, bulk_copies, tensor_copies]:
        yield from each()


def clusters():
    """In clusters of 2 by 2. `%u` is the rank of the next group, and `%r0` to `%r3` differ from thread to thread."""
    step = "mov.u32 %u, %cluster_ctarank; add.u32 %u, %u, 1; and.b32 %u, %u, 3;"
    remote = f"{step} mapa.shared::cluster.u32 %v, %v, %u; mapa.shared::cluster.u32 %w, %w, %u;"
    generic = f"{step} cvt.u64.u32 %x, %v; cvta.shared.u64 %x, %x; mapa.u64 %x, %x, %u;"
    keep, data = (
        "mad.wide.u32 %z, %thread, 16, %out; st.global.v4.b32 [%z], {%r0,%r1,%r2,%r3};",
        "{%r0,%r1,%r2,%r3}",
    )
    for name in ["%clusterid", "%nclusterid", "%cluster_ctaid", "%cluster_nctaid"]:
        yield (
            name,
            partial(
                case,
                "".join(
                    f"mov.u32 %r{at}, {name}.{axis};" for at, axis in enumerate("xyz")
                )
                + keep,
            ),
        )
    bodies = {
        "%cluster_ctarank, %cluster_nctarank, %is_explicit_cluster": "mov.u32 %r0, %cluster_ctarank;"
        "mov.u32 %r1, %cluster_nctarank; mov.pred %p, %is_explicit_cluster; selp.u32 %r2, 1, 0, %p;",
        "getctarank": f"getctarank.shared::cluster.u32 %r0, %v; {generic} getctarank.u64 %r1, %x;"
        f"{remote} getctarank.shared::cluster.u32 %r2, %v; mapa.shared::cluster.u32 %v, %v, 1;"
        "getctarank.shared::cluster.u32 %r3, %v;",
        "isspacep": f"{generic} isspacep.shared %p, %x; selp.u32 %r0, 1, 0, %p;"
        "isspacep.shared::cluster %p, %x; selp.u32 %r1, 1, 0, %p;",
        "cvta.shared::cluster": f"{generic} cvta.to.shared::cluster.u64 %x, %x; ld.shared::cluster.u32 %r0, [%x];"
        "cvta.shared::cluster.u64 %x, %x; ld.u32 %r1, [%x+4];",
        "ld.shared::cluster": f"{remote} ld.shared::cluster.v4.b32 {data}, [%v];",
        "ld.shared::cluster, each lane from another group": "and.b32 %u, %thread, 3;"
        "mapa.shared::cluster.u32 %v, %v, %u; ld.shared::cluster.u8 %r0, [%v+5];",
        "st.shared::cluster": f"{remote} st.shared::cluster.v2.b32 [%v+8], {{%r0,%r1}};",
        "atom.shared::cluster": f"{remote} atom.shared::cluster.add.u32 %r0, [%v], %r1;"
        "red.relaxed.cluster.shared::cluster.max.s32 [%v+4], %r2;",
        "generic ld, st and atom": f"{generic} ld.u32 %r0, [%x]; st.u32 [%x+4], %r1; atom.xor.b32 %r2, [%x+8], %r2;",
        "barrier.cluster in two halves": f"st.shared.u32 [%v], %r0; barrier.cluster.arrive.release.aligned; {remote}"
        "barrier.cluster.wait.acquire.aligned; ld.shared::cluster.u32 %r0, [%v];",
        "griddepcontrol": "griddepcontrol.launch_dependents; griddepcontrol.wait;",
    }
    for name, body in bodies.items():
        yield name, partial(case, body + keep)
    arrive = "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%w];"
    read = f"{WAIT} mad.lo.u32 %v, %thread, 16, %tile; ld.shared.v4.b32 {data}, [%v]; {keep}"
    yield (
        arrive,
        partial(
            case,
            f"{remote} st.shared::cluster.u32 [%v], %r0; {arrive} {read}",
            arrivals=128,
        ),
    )
    stores = [
        ("b32", "%r0", 4),
        ("b64", "%x", 8),
        ("v2.f32", "{%r0,%r1}", 8),
        ("v4.u32", data, 16),
        ("v2.b64", "{%x,%x}", 16),
    ]
    writes = [
        (f"st.async.weak.shared::cluster.{TX}.{kind} [%v], {value}", size)
        for kind, value, size in stores
    ]
    for operation in INTEGER_REDUCTIONS:
        value, size = ("%x", 8) if "64" in operation else ("%r0", 4)
        writes.append(
            (
                f"red.async.relaxed.cluster.shared::cluster.{TX}.{operation} [%v], {value}",
                size,
            )
        )
    for write, size in writes:
        yield (
            write,
            partial(
                case,
                f"{expect(128 * size)} {remote} mov.b64 %x, {{%r2,%r3}}; {write}, [%w]; {read}",
            ),
        )
    for operation in ["", *INTEGER_REDUCTIONS]:
        form = f"async.bulk.shared::cluster.shared::cta.{TX}"
        form = f"cp.reduce.{form}.{operation}" if operation else f"cp.{form}"
        copy = f"{form} [%v+1024], [%tile+16], 528, [%w];"
        yield copy, partial(case, f"{expect(528)} {remote} @%first {copy} {read}")
    copy = f"cp.async.bulk.shared::cluster.global.{TX}.multicast::cluster [%tile+32], [%y], 640, [%w], 11;"
    ranks = "mov.u32 %u, %cluster_ctarank; setp.eq.u32 %p, %u, 2; selp.u32 %u, 0, 640, %p; and.pred %q, %p, %first;"
    yield copy, partial(case, f"{ranks} {expect('%u')} @%q {copy} {read}")
    yield tensor_case("multicast", sizes=(40, 12), box=(16, 11), swizzle=64)
