#!/usr/bin/env python3
"""Prints the CUDA driver's occupancy for the kernels in occupancy.fatbin, as CSV.

Run it from the repository root on a GPU of compute capability 9.0, and keep the output as
tests/fixtures/formats/occupancy-sm_90.csv. It launches nothing.
"""

import ctypes
from pathlib import Path

FATBIN = Path("tests/fixtures/formats/occupancy.fatbin")
KERNELS = [
    *(f"registers_{n}" for n in (1, 27, 36, 50, 62, 75, 100, 130, 170, 245)),
    *(f"shared_{n}" for n in (16, 400, 6273, 20000, 49152)),
    *(f"barriers_{n}" for n in (2, 3, 7, 16)),
    "bounded_256",
]
BLOCKS = (1, 32, 33, 96, 128, 160, 256, 416, 640, 1024)
# Each pair lies on both sides of a step for a kernel with no static shared memory.
DYNAMIC_SHARED = (0, 6272, 6273, 45568, 45569, 115712, 232448, 232449)

DEVICE_SHARED_OPT_IN = 97
FUNCTION_STATIC_SHARED = 1
FUNCTION_REGISTERS = 4
FUNCTION_MAX_DYNAMIC_SHARED = 8

driver = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    status = getattr(driver, name)(*arguments)
    if status != 0:
        raise SystemExit(f"{name} failed with error {status}")


def number(name: str, *arguments: object) -> int:
    result = ctypes.c_int()
    call(name, ctypes.byref(result), *arguments)
    return result.value


def handle(name: str, *arguments: object) -> ctypes.c_void_p:
    result = ctypes.c_void_p()
    call(name, ctypes.byref(result), *arguments)
    return result


def main() -> None:
    call("cuInit", 0)
    device = number("cuDeviceGet", 0)
    call("cuCtxSetCurrent", handle("cuDevicePrimaryCtxRetain", device))
    module = handle("cuModuleLoadData", FATBIN.read_bytes())
    opt_in = number("cuDeviceGetAttribute", DEVICE_SHARED_OPT_IN, device)
    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    print(f"# {name.value.decode()}, CUDA driver API {number('cuDriverGetVersion')}")
    print("kernel,registers,static_shared,block,dyn_shared,groups")
    for kernel in KERNELS:
        function = handle("cuModuleGetFunction", module, kernel.encode())
        registers = number("cuFuncGetAttribute", FUNCTION_REGISTERS, function)
        static = number("cuFuncGetAttribute", FUNCTION_STATIC_SHARED, function)
        call(
            "cuFuncSetAttribute", function, FUNCTION_MAX_DYNAMIC_SHARED, opt_in - static
        )
        for block in BLOCKS:
            for dynamic in DYNAMIC_SHARED:
                groups = number(
                    "cuOccupancyMaxActiveBlocksPerMultiprocessor",
                    function,
                    block,
                    ctypes.c_size_t(dynamic),
                )
                print(kernel, registers, static, block, dynamic, groups, sep=",")


if __name__ == "__main__":
    main()
