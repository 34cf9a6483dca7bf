"""What a CuPy user would write for each job that the benchmarks give to offload."""

import sys

import cupy
import numpy


def launch(cubin: str, name: str) -> None:
    out = cupy.zeros(1, "int32")
    kernel = cupy.RawModule(path=cubin).get_function(name)
    kernel((1,), (128,), (numpy.int64(-1), out), shared_mem=256)
    assert out.get()[0] == 42


def triple(cubin: str, source: str, destination: str) -> None:
    y = cupy.asarray(numpy.load(source))
    kernel = cupy.RawModule(path=cubin).get_function("saxpy")
    kernel((y.size // 256,), (256,), (numpy.int32(y.size), numpy.float32(2), y, y))
    numpy.save(destination, y.get())


def do_bench(cubin: str, *sizes: str) -> None:
    """Prints Triton's median in microseconds for each size; 0 is the empty kernel."""
    from functools import partial

    from triton import testing

    module = cupy.RawModule(path=cubin)
    for size in map(int, sizes):
        call = partial(module.get_function("empty"), (1,), (256,), ())
        if size:
            x, y = cupy.random.standard_normal((2, size), dtype="float32")
            arguments = (numpy.int32(size), numpy.float32(2), x, y)
            call = partial(
                module.get_function("saxpy"), (size // 256,), (256,), arguments
            )
        print(1000 * testing.do_bench(call, return_mode="median"))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
