"""A toy problem for searches: a task is solved if the guide names its topic, as in `[t3]`."""

import re
import threading
from collections import Counter
from contextlib import contextmanager

import rollyard
from harness.workers import workers

SEED = "Answer well.\n"
POISON = "POISON"


def tasks(split, count, topics=8):
    return [{"id": n, "text": f"{split} {n}", "expected": f"[t{n % topics}]"} for n in range(count)]


def reward(guide, task):
    return float(task["expected"] in guide and POISON not in guide)


def reflect(call):
    """A scripted GEPA reflection: a guide that names every topic in the prompt."""
    topics = sorted(set(re.findall(r"\[t\d+\]", call.prompt)))
    return "\n".join(["```", SEED.strip(), *topics, "```"])


class Agent:
    """Counts its own calls. `before(task, guide)` may raise, block, or return a result."""

    def __init__(self):
        self.calls = Counter()
        self.before = None
        self._lock = threading.Lock()

    def __call__(self, task, ctx):
        guide = ctx.resources["guide"]
        with self._lock:
            self.calls[guide, task["text"], ctx.seed] += 1
        if self.before and (result := self.before(task, guide)) is not None:
            return result
        return rollyard.Result(reward(guide, task), feedback=f"Name {task['expected']}.")

    def count(self, start=""):
        """The calls on tasks whose text starts so."""
        with self._lock:
            return sum(n for (_, text, _), n in self.calls.items() if text.startswith(start))


def job(model=None, *, train=16, val=8, test=8, topics=8, **tables):
    """With a model, reflection proposes. Without, `examples` does."""
    sizes = {"train": train, "val": val, "test": test}
    optimizer = {"proposer": "reflection" if model else "examples", "minibatch": 2, "in_flight": 1}
    return {
        "name": "topics",
        "data": {split: tasks(split, count, topics) for split, count in sizes.items()},
        "resources": {"guide": {"text": SEED}},
        "models": {"reflection": model.spec()} if model else {},
        "budget": {"rollouts": 100},
        **tables,
        "optimizer": optimizer | tables.get("optimizer", {}),
    }


class Yard:
    """A server, a worker that serves `agent`, and an output folder."""

    def __init__(self, service, agent, out):
        self.service, self.client, self.agent, self.out = service, service.client, agent, out

    def optimize(self, job, overrides=None, **options):
        options = {"server": self.service.url, "out": self.out} | options
        return rollyard.optimize(job, overrides=overrides, **options)

    def run(self):
        """The newest."""
        return self.client.run(self.client.runs().items[0].id)

    def events(self, kind, run_id=None):
        page = self.client.events(run_id or self.run().id, kind=kind, limit=500)
        assert page.next is None
        return [event.data for event in page.items]


@contextmanager
def yard(service, out, slots=4):
    agent = Agent()
    with workers(service.url, agent, slots=slots):
        yield Yard(service, agent, out)
