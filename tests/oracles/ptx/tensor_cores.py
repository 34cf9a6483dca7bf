"""The cases of the tensor cores' instructions. Each is a function that adds itself to a `Batch`."""

import zlib
from functools import partial
from itertools import product

from pools import BITS, MOOD_BYTES

LAYOUTS = ["row", "col"]
EIGHTS, BYTES, NIBBLES = (
    list(product(kinds, kinds))
    for kinds in [("e4m3", "e5m2"), ("s8", "u8"), ("s4", "u4")]
)


def count(elements, kind):
    """The registers of each lane that hold so many elements of a warp."""
    return elements * BITS[kind] // (32 * max(32, BITS[kind]))


def listed(name, registers):
    return "{" + ",".join(f"%{name}{at}" for at in range(registers)) + "}"


def loaded(batch, name, kind, registers, seed):
    bits = 64 if kind == "f64" else 32
    text, step = (
        f".reg .b{bits} %{name}<{registers}>; mad.wide.u32 %x, %thread, {bits // 8}, %in;",
        batch.block * bits // 8,
    )
    for at in range(registers):
        offset = (
            batch.pool(kind)
            + (zlib.crc32(f"{seed} {name}".encode()) + at) * step % MOOD_BYTES
        )
        text += f"ld.global.b{bits} %{name}{at}, [%x+{offset}];"
    return text + "\n"


def add_with_results(batch, body, kind, registers, skip=""):
    """`body` leaves the results in `%d`."""
    size = 8 if kind == "f64" else 4
    body += f"\nmad.wide.u32 %x, %thread, {size}, %out;"
    body += "".join(
        f"st.global.b{8 * size} [%x+{at * size * batch.block}], %d{at};"
        for at in range(registers)
    )
    batch.add(f"{skip}{body}\nskip:", registers * size * batch.block)


def metadata(kind):
    return "singles" if kind == "tf32" else "pairs"


def multiply(spelling, kinds, counts, selector, batch):
    """`kinds` and `counts` are in the order of the operands."""
    body = "".join(
        loaded(batch, *operand, spelling) for operand in zip("dabc", kinds, counts)
    )
    operands = [listed(*operand) for operand in zip("dabc", counts)]
    if selector is not None:
        body += loaded(batch, "e", metadata(kinds[1]), 1, spelling)
        operands += ["%e0", str(selector)]
    add_with_results(
        batch, f"{body}{spelling} {', '.join(operands)};", kinds[0], counts[0]
    )


def mma_forms():
    """The shape, the types of the factors and of the sums, and the modifiers before and after the types."""
    for k, sums in product([8, 16], ["f16", "f32"]):
        yield (16, k), ("f16", "f16"), sums, "", ""
    for kind, k in [("bf16", 8), ("bf16", 16), ("tf32", 4), ("tf32", 8)]:
        yield (16, k), (kind, kind), "f32", "", ""
    for k, factors, sums in product([16, 32], EIGHTS, ["f16", "f32"]):
        yield (16, k), factors, sums, "", ""
    for shape, rounding in product(
        [(8, 4), (16, 4), (16, 8), (16, 16)], ["", ".rn", ".rz", ".rm", ".rp"]
    ):
        yield shape, ("f64", "f64"), "f64", "", rounding
    for (m, bits), limit in product(
        [(8, 128), (16, 128), (16, 256)], ["", ".satfinite"]
    ):
        for factors in BYTES + NIBBLES:
            yield (m, bits // BITS[factors[0]]), factors, "s32", limit, ""
        yield (m, bits), ("b1", "b1"), "s32", "", ".xor.popc" if limit else ".and.popc"


def mma():
    for a, b, (d, c) in product(
        LAYOUTS, LAYOUTS, [("f16", "f16"), ("f32", "f16"), ("f32", "f32")]
    ):
        spelling = f"mma.sync.aligned.m8n8k4.{a}.{b}.{d}.f16.f16.{c}"
        yield (
            spelling,
            partial(
                multiply,
                spelling,
                [d, "f16", "f16", c],
                [count(256, d), 2, 2, count(256, c)],
                None,
            ),
        )
    for (m, k), (a, b), sums, before, after in mma_forms():
        kinds, rest = (
            [sums, a, b, sums],
            f".row.col{before}.{sums}.{a}.{b}.{sums}{after}",
        )
        counts = [
            count(size, kind) for size, kind in zip([8 * m, m * k, 8 * k, 8 * m], kinds)
        ]
        spelling = f"mma.sync.aligned.m{m}n8k{k}{rest}"
        yield spelling, partial(multiply, spelling, kinds, counts, None)
        if (
            m == 8
            or a in ("f64", "b1")
            or (a, b) in EIGHTS
            and (k, sums) != (32, "f32")
        ):
            continue
        selectors = 8 // counts[1] // (1 if BITS[a] >= 16 else 2)
        for form, selector in [
            ("sp", 0),
            *(("sp::ordered_metadata", it) for it in range(selectors)),
        ]:
            spelling = f"mma.{form}.sync.aligned.m16n8k{2 * k}{rest}"
            wide = [*counts[:2], 2 * counts[2], counts[3]]
            yield (
                f"{spelling} {selector}",
                partial(multiply, spelling, kinds, wide, selector),
            )


def move(spelling, kind, registers, operand, batch):
    """A load from the tile or a store to it. `operand` has the code that makes the address, and the address."""
    setup, address = operand
    body = f"bar.sync 0; {batch.fill('u8', 0, 2048)} bar.sync 0; {loaded(batch, 'd', kind, registers, spelling)}"
    body += f"add.u64 %y, %in, {batch.pool('u8')}; {setup}"
    if ".load" in spelling or spelling.startswith("ld"):
        add_with_results(
            batch,
            f"{body}{spelling} {listed('d', registers)}, {address};",
            kind,
            registers,
        )
    else:
        address, _, stride = address.partition("]")
        batch.add(
            f"{body}{spelling} {address}], {listed('d', registers)}{stride}; bar.sync 0; {batch.dump(0, 2048)}",
            2048,
        )


def transpose(spelling, batch):
    add_with_results(
        batch, f"{loaded(batch, 'd', 'u8', 1, spelling)}{spelling} %d0, %d0;", "u8", 1
    )


def moves():
    scatter = (
        "mul.lo.u32 %u, %thread, 176; and.b32 %u, %u, 2032; add.u32 %u, %u, %tile;"
    )
    generic = f"{scatter} cvt.u64.u32 %y, %u; cvta.shared.u64 %y, %y;"
    spaces = {
        ".shared": (scatter, "[%u]"),
        ".shared::cta": (scatter, "[%u]"),
        "": (generic, "[%y]"),
    }
    for name, registers, turn, space in product(
        ["ld", "st"], [1, 2, 4], ["", ".trans"], spaces
    ):
        spelling = f"{name}matrix.sync.aligned.m8n8.x{registers}{turn}{space}.b16"
        yield spelling, partial(move, spelling, "u8", registers, spaces[space])
    spelling = "movmatrix.sync.aligned.m8n8.trans.b16"
    yield spelling, partial(transpose, spelling)


def fragment_moves(shape, name, kind, sizes, registers):
    """`sizes` are the matrix's rows and columns. The spellings take turns at the spaces, and at having a stride."""
    for layout, line in zip(LAYOUTS, reversed(sizes)):
        if BITS[kind] < 8 and layout != {"a": "row", "b": "col"}[name]:
            continue
        for form in [f"load.{name}"] + ["store.d"] * (name == "c"):
            luck = zlib.crc32(f"{form}{layout}{shape}{kind}".encode())
            stride = f", {line + 128 // BITS[kind]}" * (luck // 4 % 2)
            space, operand = [
                (".shared", ("", f"[%tile+32]{stride}")),
                ("", ("cvta.shared.u64 %y, tile;", f"[%y]{stride}")),
                (".global", ("", f"[%y+64]{stride}")),
            ][luck // 8 % (3 if "load" in form else 2)]
            spelling = f"wmma.{form}.sync.aligned.{layout}.{shape}{space}.{kind}"
            yield spelling, partial(move, spelling, kind, registers, operand)


def wmma():
    forms = [
        (*size, 16, kind)
        for size in [(16, 16), (32, 8), (8, 32)]
        for kind in ["f16", "bf16", "s8", "u8"]
    ]
    forms += [
        (16, 16, 8, "tf32"),
        (8, 8, 4, "f64"),
        (8, 8, 32, "s4"),
        (8, 8, 32, "u4"),
        (8, 8, 128, "b1"),
    ]
    for m, n, k, kind in forms:
        shape = f"m{m}n{n}k{k}"
        sums = {
            "f16": ["f16", "f32"],
            "bf16": ["f32"],
            "tf32": ["f32"],
            "f64": ["f64"],
        }.get(kind, ["s32"])
        a, b = [8, 8] if kind == "f16" else [count(m * k, kind), count(n * k, kind)]
        yield from fragment_moves(shape, "a", kind, (m, k), a)
        yield from fragment_moves(shape, "b", kind, (k, n), b)
        for each in sums:
            yield from fragment_moves(shape, "c", each, (m, n), count(m * n, each))
        layouts = [("row", "col")] if BITS[kind] < 8 else product(LAYOUTS, LAYOUTS)
        variants = {"f64": [".rn", ".rz"], "b1": [".xor.popc", ".and.popc"]}.get(
            kind, ["", ".satfinite"][: 1 + (sums == ["s32"])]
        )
        for (first, second), d, c, variant in product(layouts, sums, sums, variants):
            middle, types = (
                f".sync.aligned.{first}.{second}.{shape}",
                f".{d}{f'.{kind}.{kind}' * (kind != 'f16')}.{c}",
            )
            parts = {
                "b1": [variant, middle, types],
                "f64": [middle, variant, types],
            }.get(kind, [middle, types, variant])
            spelling, counts = (
                "wmma.mma" + "".join(parts),
                [count(m * n, d), a, b, count(m * n, c)],
            )
            yield (
                spelling,
                partial(multiply, spelling, [d, kind, kind, c], counts, None),
            )


def descriptor(register, start, leading, stride, base, swizzle):
    fields = (
        leading >> 4 << 16
        | stride >> 4 << 32
        | base << 49
        | [0, 128, 64, 32].index(swizzle) << 62
    )
    address = f"add.u32 %u, %tile, {start}; shr.u32 %u, %u, 4;"
    return f"{address} cvt.u64.u32 {register}, %u; or.b64 {register}, {register}, {fields};"


def warpgroup_case(
    n,
    form,
    selector=None,
    is_in_registers=False,
    flags=(1, 1, 1),
    turns=(0, 0),
    swizzle=0,
    place=(0, 0),
):
    """`flags` are the scales of the sums and of the factors. `place` is an offset and the descriptor's base."""
    (a, b), sums, limit = form
    is_sparse, registers = selector is not None, count(16 * n, sums)
    shape = f"m64n{n}k{256 // BITS[a] << is_sparse}"
    spelling = f"wgmma.mma_async{'.sp' * is_sparse}.sync.aligned.{shape}{limit}"
    spelling += f".{sums}.{a}.{b}{'.and.popc' * (a == 'b1')}"
    tail = [f"%e0, {selector}"] * is_sparse + ["%p" if flags[0] else "%q"]
    tail += [*flags[1:]] * (sums != "s32") + [*turns[is_in_registers:]] * (
        BITS[a] == 16
    )
    tail = ", ".join(map(str, tail))

    def add(batch):
        body = f"bar.sync 0; {batch.fill(a, 0, 8192)}{batch.fill(b, 8192, 2048 * (5 + n // 40))}"
        body += "fence.proxy.async; bar.sync 0;\n"
        for operand in [("a", a, 4), ("d", sums, registers), ("e", metadata(a), 1)]:
            body += loaded(batch, *operand, spelling)
        body += descriptor("%y", place[0], 1024, 512, place[1], swizzle)
        body += descriptor("%z", 8192 + place[0], 512, 256, place[1], swizzle)
        body += (
            "setp.lt.u32 %p, %group, 100; not.pred %q, %p; wgmma.fence.sync.aligned;\n"
        )
        body += f"{spelling} {listed('d', registers)}, {listed('a', 4) if is_in_registers else '%y'}, %z, {tail};\n"
        body += "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        # Only the narrowest, from registers, is made in every mood.
        skip = "setp.ne.u32 %p, %group, 1; @%p bra skip;" * (
            n > 8 or not is_in_registers
        )
        add_with_results(batch, body, sums, registers, skip)

    described = f"a in {'registers' if is_in_registers else 'memory'}, swizzle {swizzle} at {place[0]} from {place[1]}"
    return f"{spelling} {tail}; {described}", add


def wgmma():
    forms = [
        (("f16", "f16"), "f32", ""),
        (("f16", "f16"), "f16", ""),
        (("bf16", "bf16"), "f32", ""),
    ]
    forms += [(("tf32", "tf32"), "f32", ""), *product(EIGHTS, ["f16", "f32"], [""])]
    floats = list(forms)
    forms += [*product(BYTES, ["s32"], ["", ".satfinite"]), (("b1", "b1"), "s32", "")]
    for at, form in enumerate(forms):
        swizzle, bits = [0, 32, 64, 128][at % 4], BITS[form[0][0]]
        for selector in [None, 0, 1][: {1: 1, 8: 2}.get(bits, 3)]:
            yield warpgroup_case(8, form, selector, is_in_registers=True)
            yield warpgroup_case(
                24, form, selector, flags=(at % 2, 1, -1), swizzle=swizzle
            )
        yield warpgroup_case(
            8, form, is_in_registers=True, flags=(0, -1, 1 - at % 2 * 2)
        )
    for n in range(16, 257, 8):
        form, swizzle = floats[n // 8 % len(floats)], [0, 32, 64, 128][n // 8 % 7 % 4]
        yield warpgroup_case(
            n,
            form,
            [None, 0][n % 5 == 0],
            n % 3 == 0,
            swizzle=swizzle,
            turns=(0, n // 16 % 2),
        )
    for swizzle, turns in product([0, 32, 64, 128], product([0, 1], [0, 1])):
        yield warpgroup_case(80, forms[0], 1, swizzle=swizzle, turns=turns)
        for place in (
            [(0, 0), (32, 0), (128, 0), (384, 3)] if turns[0] == turns[1] else [(0, 0)]
        ):
            yield warpgroup_case(
                16, forms[2], swizzle=swizzle, turns=turns, place=place
            )
