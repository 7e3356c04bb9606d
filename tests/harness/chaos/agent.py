"""The chaos run's scripted agent. It logs each call, and signs each result with a fresh word."""

import asyncio
import os
import uuid
from pathlib import Path

import rollyard
from harness import topics

CALLS = "calls.log"
USD = 0.001
TICKET_SECONDS = 0.25


async def run(task, ctx):
    word = uuid.uuid4().hex
    with Path(os.environ["CHAOS_FOLDER"], CALLS).open("a", encoding="utf-8") as log:  # noqa: ASYNC230
        log.write(f"{ctx.rollout_id} {ctx.attempt} {word}\n")
    with ctx.span(word):
        await asyncio.sleep(task.get("seconds", TICKET_SECONDS))
    if "text" in task:
        return rollyard.Result(topics.route(task, ctx), output=word, usd=USD)
    if task["does"] == "raise":
        raise ValueError(word)
    if task["does"] == "retry" and ctx.attempt == 1:
        raise rollyard.Retry
    return rollyard.Result(task["reward"], output=word, usd=USD)
