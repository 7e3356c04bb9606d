"""Throughput, and the latency of a batch of three, beside Agent Lightning and bare RQ."""

import argparse
import random
import sys
import time

import rigs
from figures import missed, show, target

ROUNDS = 5
ROUND_SECONDS = 3
SMALL_BATCHES = 40


def rates(batch):
    """The warm-up sizes the rounds, so that slow and fast systems run about as long."""
    count = 50
    while (seconds := batch(count)) < ROUND_SECONDS / 4:
        count *= 3
    count = round(count / seconds * ROUND_SECONDS)
    return [count / batch(count) for _ in range(ROUNDS)]


def latencies(batch):
    pauses, samples = random.Random(0), []
    batch(3)
    for _ in range(SMALL_BATCHES):
        time.sleep(pauses.uniform(0.03, 0.06))  # the workers go idle
        samples.append(batch(3) * 1000)
    return samples


def measure(name, rig, latency=True):
    with rig as batch:
        milliseconds = latency and show(f"{name}, batch of 3", latencies(batch), "ms", 1)
        return show(name, rates(batch), "rollouts/s"), milliseconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True)
    python = parser.parse_args().peer_python

    lightning, lightning_ms = measure("Agent Lightning, in memory", rigs.lightning(python))
    rq, _ = measure("RQ SimpleWorker, no spans", rigs.bare_rq(python), latency=False)
    ours, ours_ms = measure("Rollyard, SQLite, 32 slots", rigs.rollyard(32))
    target("times Agent Lightning's throughput", ours / lightning, at_least=30)
    target("times bare RQ's throughput", ours / rq, at_least=5)
    target("share of Agent Lightning's time for 3", ours_ms / lightning_ms, at_most=0.125)
    measure("Rollyard, SQLite, 1 slot", rigs.rollyard(1), latency=False)
    measure("Rollyard, PostgreSQL and Redis, 32 slots", rigs.rollyard(32, cluster=True))
    measure("Rollyard, PostgreSQL and Redis, 1 slot", rigs.rollyard(1, cluster=True), latency=False)


if __name__ == "__main__":
    main()
    sys.exit(bool(missed))
