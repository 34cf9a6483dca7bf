#!/usr/bin/env python3
"""Prints src/arch/tensor_map/answers.txt: what NVIDIA's driver and `tensormap.replace` write in a tensor map.

It needs an sm_90 GPU. A map is printed as its 32-bit words, without the zeros at its end.
"""

import ctypes
import struct
from typing import Any

CUDA = ctypes.CDLL("libcuda.so.1")
STORAGE = ctypes.create_string_buffer(256)
MAP = ctypes.c_void_p(-(-ctypes.addressof(STORAGE) // 128) * 128)
SIZE = ctypes.c_size_t(128)

BASE: dict[str, Any] = {
    "type": [7],
    "address": [0x7F1234567800],
    "lengths": [64, 32, 5],
    "strides": [256, 8192],
    "box": [8, 4, 3],
    "steps": [1, 1, 1],
    "interleave": [0],
    "swizzle": [0],
    "l2": [0],
    "fill": [0],
}
ONE_AXIS = "lengths=64 strides= box=8 steps=1"
CHANGES = [
    "",
    *(f"type={number} box=16,4,3 fill={int(number > 5)}" for number in range(13)),
    "type=5 fill=1",
    *(f"address={address}" for address in (8, 16, 2**57 - 16)),
    ONE_AXIS,
    f"{ONE_AXIS} interleave=1",
    f"lengths=1,{2**32},3,65537,9 strides=0,{2**40 - 16},{5 << 36},{6 << 36 | 48} box=4,256,5,6,7 steps=2,8,3,4,5",
    "lengths=2,2,2,2,2,2 strides=16,16,16,16,16 box=4,1,1,1,1,1 steps=1,1,1,1,1,1",
    *(f"lengths=64,{length},5" for length in (0, 2**32 + 1)),
    *(f"strides={stride},8192" for stride in (8, 2**40)),
    *(f"box={box}" for box in ("0,4,3", "5,4,3", "8,257,1", "256,228,1", "256,229,1")),
    *(f"steps=1,{step},1" for step in (0, 3, 9)),
    *(f"swizzle={n} box={row << n},4,3" for n in (1, 2, 3) for row in (4, 6)),
    *(f"interleave={number} swizzle=1 box=64,4,3" for number in (1, 2)),
    "interleave=1 box=1,4,3",
    "interleave=2 swizzle=1 address=16",
    "interleave=2 swizzle=1 strides=272,16384",
    *(f"l2={number}" for number in (1, 2, 3)),
]
REPLACEMENTS = [
    ("global_address", "0xfedcba9876543217"),
    ("rank", "2"),
    *(("box_dim", f"{axis},{value}") for axis, value in ((0, 33), (1, 256), (4, 0))),
    *(("global_dim", f"{axis},{value}") for axis, value in ((0, 77), (4, 0))),
    *(("global_stride", f"{at},0xffabcdef1237") for at in (0, 3)),
    *(
        ("element_stride", f"{axis},{value}")
        for axis, value in ((0, 3), (2, 6), (4, 0))
    ),
    *(("elemtype", str(number)) for number in (6, 8, 9, 10, 11, 12)),
    ("interleave_layout", "1"),
    ("swizzle_mode", "2"),
    ("fill_mode", "0"),
    ("fill_mode", "1"),
]


def words() -> str:
    numbers = struct.unpack("<32I", ctypes.string_at(MAP, 128))
    last = max((index for index, number in enumerate(numbers) if number), default=0)
    return " ".join(f"{number:x}" for number in numbers[: last + 1])


def encode(changes: str, is_im2col: bool = False) -> str:
    fields = dict(BASE)
    for key, value in (change.split("=") for change in changes.split()):
        fields[key] = [int(number) for number in value.split(",") if number]
    lengths, strides = (
        (ctypes.c_uint64 * 8)(*fields[key]) for key in ("lengths", "strides")
    )
    box, steps = ((ctypes.c_uint32 * 8)(*fields[key]) for key in ("box", "steps"))
    address = ctypes.c_uint64(fields["address"][0])
    tensor = (MAP, fields["type"][0], len(fields["lengths"]), address, lengths, strides)
    modes = [fields[key][0] for key in ("interleave", "swizzle", "l2", "fill")]
    if is_im2col:
        corner = (ctypes.c_int * 3)()
        status = CUDA.cuTensorMapEncodeIm2col(
            *tensor, corner, corner, 8, 16, steps, *modes
        )
    else:
        status = CUDA.cuTensorMapEncodeTiled(*tensor, box, steps, *modes)
    return "refused" if status else words()


def call(name: str, *arguments: Any) -> None:
    if status := getattr(CUDA, name)(*arguments):
        raise SystemExit(f"{name} failed with error {status}")


def replace(field: str, operands: str, byte: int) -> str:
    """The bits that the instruction changes in a map that is all this byte."""
    width = "b64" if field in ("global_address", "global_stride") else "b32"
    text = f""".version 8.3\n.target sm_90a\n.address_size 64
        .entry k(.param .u64 p) {{ .reg .b64 %map; ld.param.u64 %map, [p];
        tensormap.replace.tile.{field}.global.b1024.{width} [%map], {operands}; }}"""
    module, kernel, memory = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
    call("cuModuleLoadData", ctypes.byref(module), text.encode())
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"k")
    call("cuMemAlloc_v2", ctypes.byref(memory), SIZE)
    call("cuMemsetD8_v2", memory, byte, SIZE)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
    call("cuMemcpyDtoH_v2", MAP, memory, SIZE)
    ctypes.memmove(MAP, bytes(now ^ byte for now in ctypes.string_at(MAP, 128)), 128)
    return words()


def main() -> None:
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    print(
        "base",
        *(f"{key}={','.join(map(str, value))}" for key, value in BASE.items()),
        "| -",
    )
    for changes in CHANGES:
        print(f"tiled {changes} | {encode(changes)}")
    print(f"im2col | {encode('', is_im2col=True)}")
    for field, operands in REPLACEMENTS:
        changed = (replace(field, operands, byte) for byte in (0, 0xFF))
        print(f"replace {field} {operands} |", " | ".join(changed))


if __name__ == "__main__":
    main()
