"""The benchmark's agents. They do no work, so all that is measured is the service."""

import asyncio

PAYLOAD = "x" * 1024
SPANS = 5


def traced(task, ctx):
    for _ in range(SPANS):
        with ctx.span("step", payload=PAYLOAD):
            pass
    return 1.0


async def one_second(task, ctx):
    await asyncio.sleep(1)
    return traced(task, ctx)


def by_length(task, ctx):
    """A longer prompt always scores higher, so a search on it never runs dry."""
    return traced(task, ctx) - 1 / (1 + len(ctx.resources["prompt"]))


def lengthen(name, text, records):
    """A scripted proposer."""
    return text + records[0]["task"]["n"][-1]


def nothing():
    """An RQ job."""
