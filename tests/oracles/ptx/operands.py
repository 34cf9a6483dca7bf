"""The operands that every spelling is tried on: all pairs of edge values, and then random ones."""

import functools
import random

EDGES = 24
# The bits of the exponent and of the fraction.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
# Where some integer or some shorter format begins or ends.
LIMITS = [
    -150,
    -134,
    -127,
    -126,
    -25,
    -17,
    -15,
    -10,
    -7,
    -1,
    0,
    1,
    7,
    8,
    15,
    16,
    23,
    31,
    32,
    52,
    63,
    64,
    127,
]
# Kinds whose values lie within a few steps of these: 1, and the least normal single or half.
NEIGHBOURS = {
    "one32": 127 << 23,
    "least32": 1 << 23,
    "least64": 897 << 52,
    "one16": 15 << 10,
    "least16": 1 << 10,
}


class Dice(random.Random):
    """Uses only `getrandbits`, whose sequence Python keeps from release to release."""

    def below(self, end):
        return self.getrandbits(64) % end

    def pick(self, choices):
        return choices[self.below(len(choices))]


def width(kind):
    """The bits of the register that holds a value of this kind."""
    if kind in ("e4m3x2", "e5m2x2") or kind.endswith(("8", "16")):
        return 16
    return 64 if kind.endswith("64") else 32


def digits(dice, bits):
    """Random bits, often with a long run at the end, so that they lie on a tie or next to one."""
    value, run = dice.getrandbits(bits), dice.below(bits)
    tie = (value >> run | 1) << run
    return dice.pick(
        [value, value, tie, tie, tie - 1, tie + 1, (1 << bits) - (1 << run)]
    ) % (1 << bits)


def integer_edges(bits):
    top, half = 1 << bits - 1, 1 << bits // 2
    mixed = [0x807F01FF7F80FF00, 0x123456789ABCDEF0, 0x7FFF800080007FFF]
    sizes = [
        0,
        1,
        2,
        7,
        127,
        128,
        255,
        half - 1,
        half,
        half // 2,
        top - 1,
        top,
        top + 1,
        top // 2,
        top >> 8,
    ]
    return [
        value % (1 << bits) for value in sizes + mixed + [-1, -2, -7, -128, -129, -half]
    ]


def integer(dice, bits):
    value = digits(dice, dice.pick([bits, bits, 1 + dice.below(bits)]))
    return dice.pick([value, value, -value]) % (1 << bits)


def float_edges(exponent, fraction):
    unit, sign = 1 << fraction, 1 << exponent + fraction
    one, infinity = ((1 << exponent - 1) - 1) * unit, sign - unit
    both = [0, 1, unit - 1, unit, one, infinity - 1, infinity]
    nans = [
        infinity + unit // 2,
        infinity + 5,
        sign + infinity + unit // 2 + 3,
        infinity + unit - 9,
    ]
    others = [
        one - 1,
        one + 1,
        one - unit,
        one + unit + unit // 2,
        sign + one + unit + unit // 4,
        sign - 1,
    ]
    return both + [sign + value for value in both] + nans + others


def real(dice, exponent, fraction, is_wide):
    """Mostly near 1, so that sums cancel and round. Wide ones gather at the limits of other types."""
    bias = (1 << exponent - 1) - 1
    near = bias + dice.below(7) - 3
    limit = bias + dice.pick(LIMITS) + dice.below(3) - 1
    ends = dice.pick(
        [dice.below(3), 2 * bias - dice.below(3), bias // 2 + dice.below(3)]
    )
    anywhere = dice.below(2 * bias + 2)
    field = dice.pick(
        [limit, limit, limit, near, ends, anywhere]
        if is_wide
        else [near, near, near, ends, anywhere]
    )
    field = field if 0 <= field <= 2 * bias + 1 else anywhere
    return (dice.getrandbits(1) << exponent | field) << fraction | digits(
        dice, fraction
    )


def source(kind, is_alone):
    """The edge values of a kind, and a function that draws a random one."""
    if kind == "wide":
        return source("f32", True)
    if kind in FLOATS:
        return float_edges(*FLOATS[kind]), lambda dice: real(
            dice, *FLOATS[kind], is_alone
        )
    if kind.endswith("16x2"):
        edges, draw = source(kind[:-2], is_alone)
        pairs = [
            low | edges[(5 * at + 7) % EDGES] << 16 for at, low in enumerate(edges)
        ]
        return pairs, lambda dice: draw(dice) | draw(dice) << 16
    if kind == "count":
        edges = [
            0,
            1,
            2,
            4,
            7,
            8,
            15,
            16,
            17,
            24,
            31,
            32,
            33,
            48,
            63,
            64,
            65,
            255,
            256,
            260,
            65536,
            65540,
        ]
        return edges + [1 << 31, (1 << 32) - 1], lambda dice: dice.below(
            dice.pick([33, 70])
        )
    if kind in NEIGHBOURS:
        return [
            NEIGHBOURS[kind] + at - 12 for at in range(EDGES)
        ], lambda dice: NEIGHBOURS[kind] + dice.below(99) - 49
    if kind in ("pred", "lane", "offset"):
        low, high = {"pred": (0, 2), "lane": (0, 32), "offset": (-12, 12)}[kind]
        edges = [(low + at % (high - low)) % (1 << 32) for at in range(EDGES)]
        return edges, lambda dice: (low + dice.below(high - low)) % (1 << 32)
    return integer_edges(width(kind)), lambda dice: integer(dice, width(kind))


@functools.cache
def column(kind, position, is_alone, lanes):
    """Each lane's value of an instruction's operand at `position`. The first two run through all pairs of edges."""
    dice = Dice(f"{kind} {position} {is_alone}")
    edges, draw = source(kind, is_alone)
    if kind in ("e4m3x2", "e5m2x2"):
        return [lane % 256 | dice.below(256) << 8 for lane in range(lanes)]
    pairs = range(EDGES if is_alone else EDGES**2)
    values = [
        edges[lane // EDGES**position % EDGES] if position < 2 else dice.pick(edges)
        for lane in pairs
    ]
    return values + [draw(dice) for _ in range(lanes - len(values))]
