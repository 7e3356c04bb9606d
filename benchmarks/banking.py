"""The example router on real tickets, through the whole service, embedded and as a cluster.

    python benchmarks/banking.py DATA [--only embedded|cluster] [--seeds 3]

DATA holds routes.md, and train.csv, val.csv and test.csv with the columns `text` and `expected`:
20 intents of BANKING77 (Casanueva, Temčinas, Gerz, Henderson and Vulić, 2020; PolyAI, CC BY 4.0),
labelled by its authors. It exits 1 if the mean test score is under 0.70, or a worker did no work.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))

from harness.processes import Process, cli, eventually, run_cli  # noqa: E402
from harness.servers import PostgresServer, RedisServer  # noqa: E402
from harness.service import Service  # noqa: E402

AGENT = f"{ROOT / 'examples' / 'routing' / 'agent.py'}:route"
BUDGET = 4600
TARGET = 0.70


def optimize(data: Path, folder: Path, seed: int, *options: str) -> dict[str, Any]:
    """With the default settings, but for the proposer and the seed."""
    splits = "\n".join(f"{s} = {_toml(data / f'{s}.csv')}" for s in ("train", "val", "test"))
    job = folder / f"job-{seed}.toml"
    job.write_text(
        f'name = "banking-{seed}"\nagent = {_toml(AGENT)}\n[data]\n{splits}\n'
        f"[resources]\nguide = {{ file = {_toml(data / 'routes.md')} }}\n"
        f'[optimizer]\nproposer = "examples"\nseed = {seed}\n[budget]\nrollouts = {BUDGET}\n',
        encoding="utf-8",
    )
    out, began = folder / f"out-{seed}", time.monotonic()
    ended = run_cli("optimize", job, "--out", out, *options, cwd=folder, timeout=900)
    if ended.returncode:
        sys.exit(ended.stdout + ended.stderr)
    result: dict[str, Any] = json.loads((out / "result.json").read_text(encoding="utf-8"))
    test = result["test"]
    print(
        f"  seed {seed}: {test['baseline']:.3f} -> {test['best']:.3f} (gain {test['low']:+.3f} to "
        f"{test['high']:+.3f}), {result['rollouts_used']:,} rollouts, "
        f"{time.monotonic() - began:.0f} s",
        flush=True,
    )
    return result


def _toml(text: object) -> str:
    return json.dumps(str(text), ensure_ascii=False)


@contextmanager
def cluster(folder: Path) -> Iterator[Service]:
    """PostgreSQL, Redis, the API, one HTTP worker and one RQ worker."""
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(PostgresServer()), stack.enter_context(RedisServer())
        service = stack.enter_context(Service(folder, postgres.new_database(), redis, process=True))
        for options in (["--name", "http", "--slots", "8"], ["--name", "rq", "--rq", redis.url]):
            worker = Process(cli("worker", AGENT, "--server", service.url, *options), cwd=folder)
            stack.callback(worker.close)
        eventually(lambda: len(service.client.workers().items) == 2, timeout=180)
        yield service


def succeeded(service: Service, run_id: str) -> Iterator[Any]:
    page = service.client.rollouts(run_id=run_id, status="succeeded")
    yield from page.items
    while page.next is not None:
        page = service.client.rollouts(run_id=run_id, status="succeeded", after=page.next)
        yield from page.items


def run_embedded(data: Path, folder: Path, seeds: range) -> tuple[list[float], bool]:
    return [optimize(data, folder, seed)["test"]["best"] for seed in seeds], True


def run_cluster(data: Path, folder: Path, seeds: range) -> tuple[list[float], bool]:
    """The scores, and whether both workers had a part in every run."""
    scores, shared = [], True
    with cluster(folder) as service:
        for seed in seeds:
            result = optimize(data, folder, seed, "--server", service.url)
            names = {worker.id: worker.name for worker in service.client.workers().items}
            rollouts = succeeded(service, result["run_id"])
            work = Counter(names[rollout.attempts[-1].worker_id] for rollout in rollouts)
            print(f"    rollouts by worker: {dict(sorted(work.items()))}")
            scores.append(result["test"]["best"])
            shared &= len(work) == 2
    return scores, shared


def main() -> int:
    deployments = {"embedded": run_embedded, "cluster": run_cluster}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=deployments)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    met = True
    for name in [arguments.only] if arguments.only else deployments:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            run = deployments[name]
            scores, shared = run(arguments.data.resolve(), Path(folder), range(arguments.seeds))
        passed = mean(scores) >= TARGET and shared
        print(f"  mean {mean(scores):.3f}, target {TARGET:.2f}: {'met' if passed else 'MISSED'}")
        met &= passed
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
