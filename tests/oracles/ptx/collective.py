"""The groups of cases that a warp, a warpgroup or a cluster runs as a whole."""

from functools import cache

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
