"""Random PTX programs with divergence, loops, calls, every state space, barriers and warp operations.

A program has one right answer: it has no race, names a rounding mode in each sum and product, and never
looks at the bits of a NaN. Each thread folds what it computes into `%sum`, and stores that.
"""

import re

from operands import Dice
from spellings import REGISTER, VERSION, expand

# ptxas 13.0 miscompiles three, and the GPU agrees with the emulator only if they are not optimised. In 431 and 760 it
# does not bring a warp together after an irreducible loop within a uniform one, so the next shuffle gives other results
# and the next barrier hangs. In 433 it moves a `mul.lo.u64` below a branch that overwrites one of its factors.
SEEDS = [seed for seed in range(1003) if seed not in (431, 433, 760)]
THREADS = 96
# The registers of each class, and their type.
CLASSES = {
    "r": (6, "b32"),
    "d": (3, "b64"),
    "h": (3, "b16"),
    "f": (4, "f32"),
    "g": (2, "f64"),
    "p": (3, "pred"),
}
ARITHMETIC = [
    list(expand(pattern))
    for pattern in """\
<add,sub,mul.lo,mul.hi,min,max>.<u32,s32> =r, $r, $r
<add,sub,mul.lo,mul.hi,min,max>.<u64,s64> =d, $d, $d
<add,sub,mul.lo,mul.hi,min,max>.<u16,s16> =h, $h, $h
<mad.lo,mad.hi,sad,mad24.lo>.<u32,s32> =r, $r, $r, $r
mad.<lo,hi>.<u64,s64> =d, $d, $d, $d
mul.wide.<u32,s32> =d, $r, $r
mad.wide.<u32,s32> =d, $r, $r, $d
mul.wide.<u16,s16> =r, $h, $h
or.b32 %t, $r, 2; and.b32 %t, %t, -2; <div,rem>.<u32,s32> =r, $r, %t
or.b64 %a, $d, 2; and.b64 %a, %a, -2; <div,rem>.<u64,s64> =d, $d, %a
<and,or,xor,xor>.b32 =r, $r, $r
<and,or,xor,xor>.b64 =d, $d, $d
<and,or,xor,xor>.b16 =h, $h, $h
<not.b32,neg.s32,abs.s32,brev.b32,popc.b32,clz.b32,bfind.s32,mov.b32> =r, $r
and.b32 %t, $r, 63; <shl.b32,shr.u32,shr.s32> =r, $r, <%t,3,17>
and.b32 %t, $r, 127; <shl.b64,shr.u64,shr.s64> =d, $d, <%t,3,32,45>
and.b32 %t, $r, 31; <shl.b16,shr.u16,shr.s16> =h, $h, <%t,3>
shf.<l,r>.<wrap,clamp>.b32 =r, $r, $r, $r
bfe.<u32,s32> =r, $r, <0,5,24>, <1,8,13>
bfi.b32 =r, $r, $r, <0,5,24>, <1,8,13>
prmt.b32 =r, $r, $r, <$r,0x5410,0x7b32>
lop3.b32 =r, $r, $r, $r, <0x96,0xe8,0xca>
dp4a.<u32,s32>.<u32,s32> =r, $r, $r, $r
add.cc.u32 =r, $r, $r; addc.cc.u32 =r, $r, $r; addc.u32 =r, $r, $r
sub.cc.u64 =d, $d, $d; subc.u64 =d, $d, $d
mad.lo.cc.u32 =r, $r, $r, $r; madc.hi.u32 =r, $r, $r, $r
setp.<eq,ne,lt,le,gt,ge>.<u32,s32> =p, $r, $r
setp.<lt,ge>.<u64,s64> =p, $d, $d
setp.<lt,ge>.<and,or,xor>.<u16,s16> =p, $h, $h, <,!>$p
setp.<lt,geu,ne,nan>.f32 =p, $f, $f
<and,or,xor>.pred =p, $p, $p
not.pred =p, $p
selp.b32 =r, $r, $r, $p
selp.b64 =d, $d, $d, $p
selp.f32 =f, $f, $f, $p
cvt.<u64.u32,s64.s32> =d, $r
cvt.<u32.u64,sat.s32.s64> =r, $d
cvt.<u16.u32,sat.u16.s32,s16.s8> =h, $r
cvt.<u32.u16,s32.s16,s32.s8> =r, $h
mov.b64 =d, {$r, $r}
mov.b64 {<=r,%t>, %u}, $d; xor.b32 =r, %u, $r
mov.b32 =r, {$h, $h}
<add,sub,mul>.<rn,rn,rn,rz,rm,rp>.f32 =f, $f, $f
<add,sub,mul>.<rn,rn,rn,rz,rm,rp>.f64 =g, $g, $g
fma.<rn,rn,rz,rm>.f32 =f, $f, $f, $f
fma.<rn,rn,rp>.f64 =g, $g, $g, $g
<div.rn,min,max>.f32 =f, $f, $f
<abs,neg,sqrt.rn,cvt.rni.f32,cvt.sat.f32>.f32 =f, $f
cvt.<rn,rz>.f32.<s32,u32> =f, $r
cvt.rn.f32.s16 =f, $h
cvt.<rn,rm>.f64.s64 =g, $d
cvt.<rzi,rni,rmi>.<s32,u32>.f32 =r, $f
cvt.f64.f32 =g, $f
cvt.<rn,rp>.f32.f64 =f, $g
cvt.rn.<T:f16,bf16>.f32 %x, $f; fma.rn.<T> %x, %x, %x, %x; cvt.f32.<T> =f, %x
""".splitlines()
]
LITERALS = {
    "r": ["0", "1", "-1", "37", "0x80000000", "0xff00"],
    "d": ["1", "-3", "0x100000001"],
    "h": ["1", "255", "-2"],
    "f": ["0f3FC00000", "0fBE4CCCCD"],
    "g": ["0d3FF8000000000000"],
}
# Leaves the register's bits in %t, with all NaNs alike.
FOLDS = {
    "r": "mov.b32 %t, {0}",
    "d": "mov.b64 {{%t, %u}}, {0}; mad.lo.u32 %t, %u, 7, %t",
    "h": "cvt.u32.u16 %t, {0}",
    "f": "mov.b32 %t, {0}; setp.nan.f32 %q, {0}, {0}; selp.b32 %t, 1, %t, %q",
    "g": "mov.b64 {{%t, %u}}, {0}; xor.b32 %t, %t, %u; setp.nan.f64 %q, {0}, {0}; selp.b32 %t, 1, %t, %q",
    "p": "selp.b32 %t, 3, 4, {0}",
}
FRAME = ".local .align 16 .b8 frame[32];"
SIGNATURE = (
    "(.param .b32 sum) {} (.param .b32 seed, .param .b64 wide, .param .b32 depth)"
)
# Which threads run a piece of code together: all of the block, or an unknown set. Else it is a register's mask.
BLOCK, UNKNOWN = "-1", None


class Function:
    def __init__(self, dice, name, callees):
        self.dice, self.name, self.callees, self.lines, self.labels = (
            dice,
            name,
            callees,
            [],
            0,
        )

    def emit(self, text):
        """`$r` and `=r` become registers of that class."""
        self.lines.append(
            REGISTER.sub(lambda found: self.register(found[2]), text)
            + ";" * (not text.endswith((":", "; }")))
        )

    def register(self, kind):
        return f"%{kind}{self.dice.below(CLASSES[kind][0])}"

    def label(self):
        self.labels += 1
        return f"L{self.labels}"

    def fold(self, register):
        self.emit(
            FOLDS[register[1]].format(register)
            + "; mad.lo.u32 %sum, %sum, 0x01000193, %t"
        )

    def start(self):
        """Fills the registers and the local array from `%sum`."""
        for kind, (count, _) in CLASSES.items():
            for at in range(count):
                self.emit(
                    "mad.lo.u32 %sum, %sum, 0x2c9277b5, 12345; shr.u32 %t, %sum, 15; xor.b32 %sum, %sum, %t"
                )
                first = {
                    "r": "mov.b32 {}, %sum",
                    "d": "mul.wide.s32 {}, %sum, $r",
                    "h": "cvt.u16.u32 {}, %sum",
                    "f": "cvt.rn.f32.s32 {0}, %sum; mul.rn.f32 {0}, {0}, 0f31400000",
                    "g": "cvt.f64.f32 {}, $f",
                    "p": "setp.lt.s32 {}, %sum, 0",
                }
                self.emit(first[kind].format(f"%{kind}{at}"))
        self.emit(
            "st.local.v4.b32 [frame], {$r, $r, $r, $r}; st.local.v2.b64 [frame+16], {$d, $d}"
        )

    def body(self, statements, together, depth):
        for _ in range(statements):
            choices = (
                [self.arithmetic] * 12
                + [self.memory] * 2
                + [self.call] * bool(self.callees)
            )
            choices += [self.choice, self.choice, self.loop, self.switch] * (depth < 3)
            choices += [self.warp] * 3 * (together is not UNKNOWN) + [
                self.block
            ] * 2 * (together == BLOCK)
            self.dice.pick(choices)(together, depth)

    def nested(self, together, depth):
        self.body(1 + self.dice.below(5 - depth), together, depth + 1)

    def arithmetic(self, *_):
        text, results = self.dice.pick(self.dice.pick(ARITHMETIC)), []
        may_be_literal = (
            ";" not in text
            and not text.startswith(("cvt", "mov"))
            and text.count("$") > 1
        )

        def operand(found):
            sign, kind = found.groups()
            if (
                may_be_literal
                and found.end() == len(text)
                and kind in LITERALS
                and self.dice.below(4) == 0
            ):
                return self.dice.pick(LITERALS[kind])
            results.append(self.register(kind))
            return results[-1] if sign == "=" else results.pop()

        guard = (
            self.dice.pick(["", "", "", "", "@$p ", "@!$p "]) if ";" not in text else ""
        )
        self.emit(guard + REGISTER.sub(operand, text))
        if self.dice.below(3):
            self.fold(results[-1])

    def condition(self, register):
        """Is true for about half of the lanes, or for few, or for whole warps."""
        source, bits = self.dice.pick(
            [("%sum", 0x100), ("%sum", 0x1C0), ("$r", 4), ("%me", 32), ("%me", 3)]
        )
        self.emit(
            f"and.b32 %t, {source}, {bits}; setp.{self.dice.pick(['eq', 'ne'])}.u32 {register}, %t, 0"
        )

    def part(self, together, depth, test):
        """Those of `together` for which `test` holds."""
        if together is UNKNOWN:
            return UNKNOWN
        self.emit(f"vote.sync.ballot.b32 %m{depth}, {test}, {together}")
        return f"%m{depth}"

    def choice(self, together, depth):
        other, end = self.label(), self.label()
        self.condition(f"%c{depth}")
        inside = self.part(together, depth, f"%c{depth}")
        self.emit(f"@!%c{depth} bra {other}")
        self.nested(inside, depth)
        self.emit(f"bra {end}; {other}:")
        if self.dice.below(2):
            if inside is not UNKNOWN:
                self.emit(f"xor.b32 {inside}, {inside}, {together}")
            self.nested(inside, depth)
        self.emit(f"{end}:")

    def loop(self, together, depth):
        top, middle, step, end = (self.label() for _ in range(4))
        shape = self.dice.pick(["uniform", "ragged", "ragged", "broken"])
        self.emit(
            f"mov.u32 %n{depth}, 1"
            if shape == "uniform"
            else f"bfe.u32 %n{depth}, %sum, 9, 2"
        )
        inside = {"uniform": together, "broken": UNKNOWN}.get(
            shape, together and f"%m{depth}"
        )
        if shape == "ragged" and inside:
            self.emit(f"mov.b32 {inside}, {together}")
        if shape == "broken" and self.dice.below(2):
            # A second way in makes the loop irreducible.
            self.emit(f"@$p bra {middle}")
        self.emit(f"{top}:")
        self.nested(inside, depth)
        if shape == "broken":
            self.condition("%q")
            self.emit(
                f"@%q bra {self.dice.pick([step, end, end if self.name is None else 'DONE'])}; {middle}:"
            )
            self.nested(inside, depth)
        self.emit(
            f"{step}: sub.s32 %n{depth}, %n{depth}, 1; setp.ge.s32 %q, %n{depth}, 0"
        )
        if shape == "ragged":
            self.part(inside, depth, "%q")
        self.emit(f"@%q bra {top}; {end}:")

    def switch(self, _, depth):
        table, end, *cases = (self.label() for _ in range(5))
        self.emit(
            f"{table}: .branchtargets {', '.join(cases)}, {end}; bfe.u32 %t, %sum, 11, 2; brx.idx %t, {table}"
        )
        for case in cases:
            self.emit(f"{case}:")
            self.arithmetic()
            if self.dice.below(3):
                self.emit(f"bra {end}")
        self.emit(f"{end}:")

    def call(self, *_, callee=None, depth="1"):
        """A function calls itself at most `depth` times, which keeps within the driver's stack of 1 KiB."""
        callee, prototype, choose = callee or self.dice.pick(self.callees), "", ""
        if callee != self.name and self.dice.below(2):
            choose = f"mov.u64 %a, {callee}; mov.u64 %b, {self.dice.pick(self.callees)}; selp.b64 %a, %a, %b, $p;"
            label = self.label()
            choose += f" {label}: .callprototype (.param .b32 _) _ (.param .b32 _, .param .b64 _, .param .b32 _);"
            callee, prototype = "%a", f", {label}"
        self.emit(
            f"{{ .param .b32 a0; .param .b64 a1; .param .b32 a2; .param .b32 back; {choose} st.param.b32 [a0], %sum; "
            f"st.param.b64 [a1], $d; st.param.b32 [a2], {depth}; call (back), {callee}, (a0, a1, a2){prototype}; "
            "ld.param.b32 %t, [back]; xor.b32 =r, $r, %t; add.u32 %sum, %sum, %t; }"
        )

    def memory(self, *_):
        """Loads from or stores to 32 bytes of the thread's own, in some space."""
        spaces = ["local"] if self.name else ["local", "shared", "global", "any"]
        space = self.dice.pick(spaces)
        kind, size, data = self.dice.pick(
            [
                ("u8", 1, "$r"),
                ("s8", 1, "$h"),
                ("s16", 2, "$r"),
                ("u16", 2, "$h"),
                ("b32", 4, "$r"),
                ("s32", 4, "$d"),
            ]
            + [
                ("b64", 8, "$d"),
                ("v2.b16", 4, "{%h1, %h0}"),
                ("v4.b32", 16, "{%r3, %r0, %r5, %r1}"),
            ]
        )
        base = {"local": "frame", "shared": "%shared", "global": "%global"}
        if space == "any":
            self.emit(
                "mov.u64 %a, frame; cvta.local.u64 %a, %a; cvta.shared.u64 %b, %shared; selp.b64 %a, %a, %b, $p"
            )
            self.emit("cvta.global.u64 %b, %global; selp.b64 %a, %a, %b, $p")
        else:
            self.emit(f"mov.u64 %a, {base[space]}")
        self.emit(
            f"and.b32 %t, %sum, {32 - size}; cvt.u64.u32 %b, %t; add.u64 %a, %a, %b"
        )
        kind = kind if space == "any" else f"{space}.{kind}"
        guard = self.dice.pick(["", "", "@$p "])
        self.emit(
            guard
            + self.dice.pick([f"ld.{kind} {data}, [%a]", f"st.{kind} [%a], {data}"])
        )
        self.fold(re.findall(r"%[rdh]\d", self.lines[-1])[0])

    def warp(self, mask, _):
        # A lane of the mask to read from: a random one, or else the thread's own.
        partner = f"bfe.u32 %u, %sum, 7, 5; bfe.u32 %t, {mask}, %u, 1; setp.ne.u32 %q, %t, 0; and.b32 %t, %me, 31; "
        partner += "selp.b32 %u, %u, %t, %q; "
        patterns = [
            f"{partner}shfl.sync.idx.b32 %r0, $r, %u, 31, {mask}",
            f"vote.sync.<all,any,uni>.pred %q, <,!>$p, {mask}; selp.b32 %r0, $r, $r, %q",
            f"vote.sync.ballot.b32 %r0, $p, {mask}",
            f"and.b32 %t, %sum, 0x300; match.any.sync.b32 %r0, %t, {mask}",
            f"redux.sync.<add.s32,min.s32,max.u32,and.b32,or.b32,xor.b32> %r0, $r, {mask}",
            f"{partner}and.b32 %t, %me, -32; add.u32 %u, %u, %t; {self.exchange(f'bar.warp.sync {mask}')}",
        ]
        if mask == BLOCK:
            patterns += [
                "shfl.sync.<up,down,bfly,idx>.b32 %r0|=p, $r, <1,5,16,$r>, <0,31,0x181f,0x1000>, -1"
            ] * 3
        self.emit(self.dice.pick(list(expand(self.dice.pick(patterns)))))
        self.fold("%r0")

    @staticmethod
    def exchange(barrier):
        """Reads a word of the thread whose number is in %u."""
        read = (
            "mov.u64 %a, slots; mad.wide.u32 %a, %u, 32, %a; ld.shared.b32 %r0, [%a+8]"
        )
        return f"st.shared.b32 [%shared+8], %sum; {barrier}; {read}; {barrier}"

    def block(self, *_):
        barrier = self.dice.pick(
            ["bar.sync 0", "barrier.sync 1", f"barrier.sync.aligned 5, {THREADS}"]
        )
        patterns = [
            f"rem.u32 %u, %sum, {THREADS}; bar.sync 0; {self.exchange(barrier)}",
            "bar.red.popc.u32 %r0, 2, <,!>$p",
            "bar.red.<and,or>.pred %q, 3, $p; selp.b32 %r0, $r, $r, %q",
            (
                f"{barrier}; mov.u64 %a, slots; bfe.u32 %t, %sum, 5, 3; mad.wide.u32 %a, %t, 32, %a; "
                f"red.shared.<add.u32,xor.b32,max.s32> [%a], $r; {barrier}; ld.shared.b32 %r0, [%a]; {barrier}"
            ),
        ]
        self.emit(self.dice.pick(list(expand(self.dice.pick(patterns)))))
        self.fold("%r0")

    def finish(self):
        for kind, (count, _) in CLASSES.items():
            for at in range(count):
                self.fold(f"%{kind}{at}")
        declared = " ".join(
            f".reg .{type} %{kind}<{count}>;" for kind, (count, type) in CLASSES.items()
        )
        declared += " .reg .b32 %t, %u, %n<3>, %m<3>; .reg .b64 %a, %b; .reg .b16 %x; .reg .pred %q, %c<3>;"
        return "\n".join([declared, *self.lines, ""])


def function(dice, name, callees):
    code = Function(dice, name, callees)
    code.emit("ld.param.b32 %sum, [seed]; mov.u32 %me, %tid.x")
    code.start()
    code.emit("ld.param.b64 %d0, [wide]")
    code.body(4, UNKNOWN, 2)
    if dice.below(3) == 0:
        code.emit(
            "ld.param.b32 %n0, [depth]; bfe.u32 %t, %sum, 8, 1; sub.s32 %n0, %n0, %t; sub.s32 %n0, %n0, 1"
        )
        code.emit("setp.lt.s32 %q, %n0, 0; @%q bra DONE")
        code.call(callee=name, depth="%n0")
        code.memory()
    code.emit("DONE:")
    head = f".func {SIGNATURE.format(name)}\n{{\n.reg .b32 %sum, %me;\n{FRAME}\n"
    return f"{head}{code.finish()}st.param.b32 [sum], %sum;\nret;\n}}\n"


def program(seed):
    """Its functions, and its part of the kernel."""
    dice, names, functions = Dice(seed), [], ""
    for at in range(dice.below(3)):
        functions += function(dice, f"f{seed}_{at}", list(names))
        names.append(f"f{seed}_{at}")
    code = Function(dice, None, names)
    code.emit(f"mad.lo.u32 %sum, %me, 0x9e3779b9, {seed}")
    code.start()
    for space, at in [("shared", 0), ("shared", 16), ("global", 0), ("global", 16)]:
        code.emit(f"st.{space}.v4.b32 [%{space}+{at}], {{$r, $r, $r, $r}}")
    code.body(24, BLOCK, 0)
    return functions, re.sub(r"\bL(\d+)", rf"L{seed}_\1", code.finish())


def module(seeds):
    """Block N of its kernel runs the program of the Nth seed."""
    programs = [program(seed) for seed in seeds]
    parts = [
        f"setp.ne.u32 %other, %block, {at}; @%other bra NEXT{at};\n{{\n{text}}}\nbra END;\nNEXT{at}:\n"
        for at, (_, text) in enumerate(programs)
    ]
    return f"""{VERSION}{"".join(functions for functions, _ in programs)}
.visible .entry programs(.param .u64 results, .param .u64 cells)
{{
.shared .align 16 .b8 slots[{32 * THREADS}];
{FRAME}
.reg .b32 %sum, %me, %block, %thread; .reg .b64 %shared, %global, %to; .reg .pred %other;
mov.u32 %me, %tid.x; mov.u32 %block, %ctaid.x; mad.lo.u32 %thread, %block, {THREADS}, %me; mov.u32 %sum, 0;
mov.u64 %shared, slots; mad.wide.u32 %shared, %me, 32, %shared;
ld.param.u64 %global, [cells]; mad.wide.u32 %global, %thread, 32, %global;
{"".join(parts)}END:
ld.param.u64 %to, [results]; mad.wide.u32 %to, %thread, 8, %to; st.global.b32 [%to], %sum;
ret;
}}
"""
