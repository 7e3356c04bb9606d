"""Agent Lightning on the same workload, in its own environment: `runner URL`, or `driver URL`.

The driver reads a batch size per line, and answers with the seconds that batch took.
"""

import asyncio
import sys
import time

import agentlightning as agl
from agents import PAYLOAD, SPANS
from opentelemetry import trace


class Agent(agl.LitAgent):
    async def rollout_async(self, task, resources, rollout):
        for _ in range(SPANS):
            with trace.get_tracer("benchmark").start_as_current_span("step") as span:
                span.set_attribute("payload", PAYLOAD)
        return 1.0


async def runner(store):
    worker = agl.LitAgentRunner(agl.OtelTracer(), poll_interval=0.01, interval_jitter=0)
    with worker.run_context(agent=Agent(), store=store):
        print("ready", flush=True)
        await worker.iter()


async def driver(store):
    prompt = agl.PromptTemplate(template="none", engine="f-string")
    await store.add_resources({"prompt": prompt})
    while line := await asyncio.to_thread(sys.stdin.readline):
        started = time.perf_counter()
        requests = [agl.EnqueueRolloutRequest(input={"n": n}) for n in range(int(line))]
        ids = [each.rollout_id for each in await store.enqueue_many_rollouts(requests)]
        # It works in order, so waiting for the last few spares its store most of the polling.
        for pending in (set(ids[-3:]), set(ids)):
            while pending:
                done = await store.wait_for_rollouts(rollout_ids=list(pending), timeout=0.1)
                assert all(each.status == "succeeded" for each in done), done
                pending -= {each.rollout_id for each in done}
        seconds = time.perf_counter() - started
        names = [span.name for span in await store.query_spans(ids[0])]
        assert names.count("step") == SPANS, names
        print(seconds, flush=True)
    await store.close()


if __name__ == "__main__":
    role, url = sys.argv[1:]
    asyncio.run({"runner": runner, "driver": driver}[role](agl.LightningStoreClient(url)))
