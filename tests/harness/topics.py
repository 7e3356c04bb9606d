"""A scripted job to optimize: the agent routes a ticket well once its topic is in the guide."""

import re

TOPICS = 60


def route(task, ctx):
    topic = task["text"].split()[-1]
    known = re.search(rf"\b{topic} -> (\w+)", ctx.resources["guide"])
    # Some tickets are never routed well, so that only the budget ends the search.
    return float(bool(known) and known[1] == task["expected"] and task["n"] % 7 > 0)


def job(rollouts, **keys):
    def tickets(start, count):
        return [
            {"n": n, "text": f"ticket {n} on topic{n % TOPICS}", "expected": f"team{n % 5}"}
            for n in range(start, start + count)
        ]

    return {
        "name": "topics",
        "data": {"train": tickets(0, 120), "val": tickets(120, 12), "test": tickets(180, 12)},
        "resources": {"guide": {"text": "Route each ticket."}},
        "optimizer": {
            "proposer": "examples",
            "example_template": "{text} -> {expected}",
            "minibatch": 6,
            "in_flight": 2,
        },
        "budget": {"rollouts": rollouts},
        **keys,
    }
