"""Bare RQ, in its own environment: `worker URL`, or `driver URL` as in peer_lightning.py."""

import sys
import time

from redis import Redis
from rq import Queue, SimpleWorker


def worker(queue):
    print("ready", flush=True)
    SimpleWorker([queue], connection=queue.connection).work(logging_level="WARNING")


def driver(queue):
    finished = 0
    for line in sys.stdin:
        started = time.perf_counter()
        queue.enqueue_many([Queue.prepare_data("agents.nothing") for _ in range(int(line))])
        finished += int(line)
        while queue.connection.zcard(queue.finished_job_registry.key) < finished:
            time.sleep(0.01)
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    role, url = sys.argv[1:]
    {"worker": worker, "driver": driver}[role](Queue(connection=Redis.from_url(url)))
