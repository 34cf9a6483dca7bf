"""What the PTX manual allows the approximate instructions, with Python's `math` as the exact answer."""

import math
import struct

from operands import FLOATS, column
from spellings import columns, kinds

FUNCTIONS = {
    "rcp": lambda a: 1 / a,
    "sqrt": math.sqrt,
    "rsqrt": lambda a: 1 / math.sqrt(a),
    "sin": math.sin,
    "cos": math.cos,
    "lg2": math.log2,
    "ex2": lambda a: 2.0**a,
    "tanh": math.tanh,
    "div": lambda a, b: a / b,
}


def number(bits, kind):
    if kind == "bf16":
        return number(bits << 16, "f32")
    code = {"f16": "e", "f32": "f", "f64": "d"}[kind]
    return struct.unpack(code, bits.to_bytes(struct.calcsize(code), "little"))[0]


def limits(kind):
    """The least normal number, and the largest finite one."""
    exponent, fraction = FLOATS[kind]
    bias = (1 << exponent - 1) - 1
    return 2.0 ** (1 - bias), (2 - 2.0**-fraction) * 2.0**bias


def allowed(mnemonic, kind, operands, exact):
    """The largest error, or None where the manual gives no bound."""
    name, size = mnemonic.split(".")[0], abs(exact)
    step = 2.0 ** (math.frexp(max(size, limits(kind)[0]))[1] - 1 - FLOATS[kind][1])
    if kind == "f64":
        # The manual says only that the forms with .ftz work on the upper word, which has 20 bits of the fraction.
        return size * 2**-19 if ".ftz" in mnemonic else 2 * step
    if name in ("sin", "cos"):
        turns = abs(operands[0]) / math.tau
        return 2**-20.5 if turns <= 1 else 2**-14.7 if turns <= 50 else None
    if (
        name == "div"
        and ".approx" in mnemonic
        and not 2**-126 <= abs(operands[1]) <= 2**126
    ):
        return None
    bound = {
        "rcp.f32": step,
        "div.f32": 2 * step,
        "ex2.f32": 2 * step,
        "sqrt.f32": size * 2**-23,
        "rsqrt.f32": size * 2**-22.9,
        "lg2.f32": 2**-22 * (1 if 0.5 < operands[0] < 2 else size),
        "tanh.f32": size * 2**-11,
        "ex2.f16": size * 2**-9.9,
        "ex2.bf16": size * 2**-7,
        "tanh.f16": 2**-10.987,
        "tanh.bf16": 2**-8,
    }[f"{name}.{kind}"]
    return max(bound, step)


def cases(spelling, results):
    """For each lane, and each half of a pair: the type, the operands and the result's bits."""
    kind = kinds(spelling, "=")[0]
    for lane in zip(
        *(column(*key, len(results)) for key in columns(spelling)), results
    ):
        for shift in [0, 16] if kind.endswith("x2") else [0]:
            *operands, result = (
                (bits >> shift & 0xFFFF for bits in lane)
                if kind.endswith("x2")
                else lane
            )
            yield (
                kind.removesuffix("x2"),
                [number(bits, kind.removesuffix("x2")) for bits in operands],
                result,
            )


def exact_answer(mnemonic, kind, operands):
    """None for a special case: an operand or a result that is zero, flushed, infinite or not a number."""
    least, largest = limits(kind)
    if ".ftz" not in mnemonic:
        least *= 2.0 ** -FLOATS[kind][1]
    if not all(least <= abs(operand) <= largest for operand in operands):
        return None
    try:
        exact = FUNCTIONS[mnemonic.split(".")[0]](*operands)
    except (ValueError, OverflowError):
        return None
    return exact if least * 1.01 < abs(exact) < largest * 0.99 else None


def judge(spelling, results):
    """The results that are out of bounds. Also, for each special case, whether it gave 0, infinity or which NaN."""
    mnemonic, complaints, specials = spelling.split()[0], [], []
    for kind, operands, bits in cases(spelling, results):
        exact, result = exact_answer(mnemonic, kind, operands), number(bits, kind)
        if exact is None:
            is_on_edge = (
                math.isfinite(sum(operands)) and math.isfinite(result) and result != 0
            )
            specials.append(1 if is_on_edge else bits)
        elif (bound := allowed(mnemonic, kind, operands, exact)) and not abs(
            result - exact
        ) <= bound:
            complaints.append(
                f"{mnemonic} of {operands} is {result}, more than {bound} from {exact}"
            )
    return complaints, specials
