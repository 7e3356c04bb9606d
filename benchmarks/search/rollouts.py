"""What a gain costs in rollouts: Rollyard's search against the `gepa` package.

    python benchmarks/search/rollouts.py --peer PYTHON [--data BANKING20]

Both get the same agent, proposer and minibatch, through an in-process evaluator. BANKING20 is the
folder that benchmarks/banking.py takes. It exits 1 if a target is missed.
"""

import math
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean, stdev, variance
from typing import Any

import common
import simulation
import worlds

BUDGET, HALF = worlds.BUDGET, worlds.BUDGET // 2
PEER, FULL, HALVED = "gepa", "Rollyard, full validation, 1 in flight", "Rollyard, half the budget"
PEERS: dict[str, dict[str, Any]] = {
    PEER: {"budget": BUDGET},
    "gepa, current_best": {"budget": BUDGET, "selector": "current_best"},
}
OURS: dict[str, dict[str, Any]] = {
    FULL: {"budget": BUDGET, "validation": "full", "in_flight": 1},
    HALVED: {"budget": HALF},
    "Rollyard, half the budget, 1 in flight": {"budget": HALF, "in_flight": 1},
    "Rollyard": {"budget": BUDGET},
}
Results = Sequence[dict[str, Any]]


def measure(bench: common.Bench, name: str) -> dict[str, Results]:
    results: dict[str, Results] = {label: bench.gepa(name, **each) for label, each in PEERS.items()}
    for label, settings in OURS.items():
        results[label] = [
            simulation.search(bench.world(name, seed), seed, **settings) for seed in bench.seeds
        ]
    return results


def report(name: str, results: dict[str, Results]) -> bool:
    scores = {label: [each["held_out"] for each in runs] for label, runs in results.items()}
    print(f"\n{name}: the seed scores {mean(each['curve'][0][1] for each in results[PEER]):.3f}")
    for label, runs in results.items():
        used = mean(each["rollouts"] for each in runs)
        spread = f"{mean(scores[label]):.3f} (sd {stdev(scores[label]):.3f})"
        print(f"  {label:<40} {spread}  {used:,.0f} rollouts")
    if name not in worlds.NAMES:
        return True
    halved, full = (mean(scores[label]) - mean(scores[PEER]) for label in (HALVED, FULL))
    noise = 2 * math.sqrt((variance(scores[FULL]) + variance(scores[PEER])) / len(scores[PEER]))
    checks = {
        f"half the budget scores at least as high ({halved:+.3f})": halved >= 0,
        f"full validation is within two standard errors ({full:+.3f} of {noise:.3f})": abs(full)
        <= noise,
    }
    for check, met in checks.items():
        print(f"  {'met' if met else 'MISSED'}: {check}", flush=True)
    return all(checks.values())


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        bench = common.Bench(common.make_parser(__doc__).parse_args(), Path(scratch))
        names = [*bench.names, "harsh"]
        with ProcessPoolExecutor(2) as pool:
            met = list(map(report, names, pool.map(partial(measure, bench), names)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
