"""The groups of cases that a warp, a warpgroup or a cluster runs as a whole."""

from functools import cache
from itertools import accumulate

import copies
import tensor_cores
from pools import Batch

# For each: its cases, its grid, its block, and its kernel's directives.
GROUPS = {
    "mma": (tensor_cores.mma, (8, 1), 32),
    "wmma": (tensor_cores.wmma, (8, 1), 32),
    "ldmatrix": (tensor_cores.moves, (1, 1), 32),
    "wgmma": (tensor_cores.wgmma, (8, 1), 128),
    "copies": (copies.copies, (8, 1), 128),
    "clusters": (copies.clusters, (4, 2), 128, ".reqnctapercluster 2, 2, 1"),
}
BATCH = 40


@cache
def cases(group):
    return dict(GROUPS[group][0]())


def batch(group, names):
    made = Batch(*GROUPS[group][1:])
    for name in names:
        cases(group)[name](made)
    return made


def run(launch, group, names):
    """For each case, one column with all its results."""
    made = batch(group, names)
    operands, ends = made.operands(), list(accumulate(size // 8 for size in made.sizes))
    arguments = [
        f"{len(operands)}xu8=@operands",
        f"results:{ends[-1]}xu64=0",
        f"{1024 * len(names)}xu8=0",
    ]
    grid = ",".join(map(str, made.grid))
    words = launch(made.text(), operands, arguments, grid, made.block)
    return {
        name: [words[start:end]] for name, start, end in zip(names, [0, *ends], ends)
    }
