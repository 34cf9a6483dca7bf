"""Operands for the instructions that a whole warp or a copy engine runs: a pool of words for each type."""

import random
import struct
from functools import cache

BITS = {
    "f64": 64,
    "f32": 32,
    "tf32": 32,
    "s32": 32,
    "f16": 16,
    "bf16": 16,
    "e4m3": 8,
    "e5m2": 8,
}
BITS |= {"s8": 8, "u8": 8, "s4": 4, "u4": 4, "b1": 1}
EXPONENT_BITS = {
    "f64": 11,
    "f32": 8,
    "tf32": 8,
    "f16": 5,
    "bf16": 8,
    "e4m3": 4,
    "e5m2": 5,
}

# A pool has this many bytes in each of the moods of `number`.
MOODS, MOOD_BYTES = 8, 8192


def number(draw, kind, mood):
    """The bits of a float. The moods make sums exact, cancel, spread, vanish, overflow and meet special values."""
    exponent_bits = EXPONENT_BITS[kind]
    fraction_bits, top = BITS[kind] - 1 - exponent_bits, 2**exponent_bits - 1
    sign, fraction, luck, bias = draw(1), draw(fraction_bits), draw(8), top // 2
    exponent = [
        bias + luck % 2,
        bias - 2 + luck % 4,
        bias - 12 + luck % 19,
        luck % 3 if luck > 200 else bias // 2 - luck % 8,
        draw(exponent_bits) % top,
        top if luck < 5 else 0 if luck < 150 else top - 1 - luck % (bias + 3),
        bias - 2 + luck % 4,
        0 if luck < 220 else luck % bias,
    ][mood]
    if mood == 0:
        fraction = fraction >> (fraction_bits - 1) << (fraction_bits - 1)
    if mood == 5 and luck < 140 and luck not in (0, 1) or mood == 7 and luck < 190:
        fraction = 0
    # Ties, for what rounds to tf32.
    if kind == "f32" and luck % 16 == 3:
        fraction = fraction >> 13 << 13 | 0x1000
    return (
        (sign * (mood != 6)) << exponent_bits | min(max(exponent, 0), top)
    ) << fraction_bits | fraction


@cache
def pool(kind):
    """`pairs` and `singles` are the metadata of sparse matrices."""
    draw, words = random.Random(kind).getrandbits, MOODS * MOOD_BYTES // 4
    if kind in EXPONENT_BITS:
        count = 8 * MOOD_BYTES // BITS[kind]
        values = [
            number(draw, kind, mood) for mood in range(MOODS) for _ in range(count)
        ]
        return b"".join(value.to_bytes(BITS[kind] // 8, "little") for value in values)
    if kind in ("pairs", "singles"):
        valid = [4, 8, 9, 12, 13, 14] if kind == "pairs" else [4, 14]
        return bytes(
            valid[draw(8) % len(valid)] | valid[draw(8) % len(valid)] << 4
            for _ in range(4 * words)
        )
    values = [draw(32) for _ in range(words)]
    if kind == "s32":
        # Half of them are near a limit, for sums that saturate.
        values = [
            value if value & 1 else (2**31 + value % 2**15 - 2**14) for value in values
        ]
    return struct.pack(f"<{words}I", *values)


class Batch:
    """One kernel for many cases. Each group has its own part of each case's results."""

    def __init__(self, grid, block, directives=""):
        self.grid, self.block, self.directives = grid, block, directives
        self.groups = grid[0] * grid[1]
        self.kinds, self.lines, self.sizes = [], [], []

    def pool(self, kind):
        """Where the pool starts among the operands."""
        if kind not in self.kinds:
            self.kinds.append(kind)
        return self.kinds.index(kind) * MOODS * MOOD_BYTES

    def add(self, body, size):
        """In `body`, `%out` points to the group's `size` bytes, and `%in` to the group's mood of the first pool."""
        start = f"mad.wide.u32 %out, %group, {size}, %results; add.u64 %out, %out, {sum(self.sizes)};"
        self.lines.append(f"{{ {start}\n{body} }}\n")
        self.sizes.append(size * self.groups)

    def operands(self):
        return b"".join(map(pool, self.kinds))

    def text(self):
        return f""".version 8.7
.target sm_90a
.address_size 64
.visible .entry cases(.param .u64 operands, .param .u64 results, .param .u64 maps) {self.directives}
{{
.shared .align 1024 .b8 tile[32768];
.shared .align 128 .b8 map[128];
.shared .align 8 .b64 gate;
.reg .b64 %in, %out, %results, %maps, %x, %y, %z;
.reg .b32 %thread, %group, %tile, %u, %v, %w, %r<4>;
.reg .pred %first, %p, %q;
ld.param.u64 %in, [operands]; ld.param.u64 %results, [results]; ld.param.u64 %maps, [maps];
mov.u32 %thread, %tid.x; mov.u32 %u, %ctaid.x; mov.u32 %v, %ctaid.y; mov.u32 %tile, tile;
mad.lo.u32 %group, %v, {self.grid[0]}, %u; rem.u32 %u, %group, {MOODS}; mad.wide.u32 %in, %u, {MOOD_BYTES}, %in;
setp.eq.u32 %first, %thread, 0;
{"".join(self.lines)}ret;
}}
"""

    def fill(self, kind, start, size):
        """Copies from the group's mood of a pool to the tile, round and round."""
        text, step = (
            "mad.wide.u32 %x, %thread, 16, %in; mad.lo.u32 %u, %thread, 16, %tile;\n",
            16 * self.block,
        )
        for at in range(0, size, step):
            text += f"ld.global.v4.b32 {{%r0,%r1,%r2,%r3}}, [%x+{self.pool(kind) + at % MOOD_BYTES}];"
            text += f"st.shared.v4.b32 [%u+{start + at}], {{%r0,%r1,%r2,%r3}};\n"
        return text

    def dump(self, to, size):
        """Copies from the tile to the results."""
        text = (
            "mad.wide.u32 %x, %thread, 16, %out; mad.lo.u32 %u, %thread, 16, %tile;\n"
        )
        for at in range(0, size, 16 * self.block):
            text += f"ld.shared.v4.b32 {{%r0,%r1,%r2,%r3}}, [%u+{at}];"
            text += f"st.global.v4.b32 [%x+{to + at}], {{%r0,%r1,%r2,%r3}};\n"
        return text
