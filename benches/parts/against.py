"""How often `bench --against` gives the right verdict on an NVIDIA GPU. It needs nvcc, and changes no clock."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass

from measure import BENCHES, Settings, Unavailable, output

TIE_RUNS = 20
PLANTED_RUNS = 5


@dataclass
class Case:
    words: str
    # Of the loop's work, in percent. Half of the short kernel's time is that of any launch.
    extra: int


CHAIN = "y:33792xf32=1 --grid 132 --block 256"
CASES = {
    "short": Case(f"-k chain i32=1000 {CHAIN}", 4),
    "long": Case(f"-k chain i32=400000 {CHAIN}", 2),
    "memory": Case("-k stream i32=8000000 y:8400000xf32=0 --grid 1056 --block 256", 2),
}


def against(settings: Settings) -> None:
    """On an NVIDIA GPU: copies-short, planted-short, and so for long and memory."""
    if not (shutil.which("nvidia-smi") and shutil.which("nvcc")):
        raise Unavailable("it needs an NVIDIA GPU and nvcc")
    print(output("nvidia-smi --query-gpu=name,driver_version --format=csv,noheader"))
    folder = settings.folder("against")

    def build(extra: int, name: str) -> None:
        source = BENCHES / "peers/planted.cu"
        output(
            f"nvcc -O2 -arch=native -cubin -DEXTRA={extra} {source} -o {name}", folder
        )

    build(0, "old.cubin")
    print("row              median(us)  lowest and highest ratio  right verdicts")
    for name, case in CASES.items():
        for kind, extra, runs, right in (
            ("copies", 0, TIE_RUNS, "tie"),
            ("planted", case.extra, PLANTED_RUNS, "slower"),
        ):
            if not settings.wants(f"{kind}-{name}"):
                continue
            build(extra, "new.cubin")
            line = f"{settings.offload} bench new.cubin {case.words} --against old.cubin --json"
            results = [
                json.loads(output(line, folder))["timing"]["against"]
                for _ in range(runs)
            ]
            ratios = [result["ratio"] for result in results]
            count = Counter(result["verdict"] for result in results)[right]
            median = results[0]["timing"]["median_us"]
            print(
                f"{kind + '-' + name:16} {median:10.2f} {min(ratios):17.4f} {max(ratios):7.4f}"
                f"  {right} in {count} of {runs}{'' if count == runs else '  MISSED'}"
            )
