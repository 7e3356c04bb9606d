"""A pydantic-ai agent, traced by its own instrumentation. It needs `pydantic-ai-slim[openai]` and
`opentelemetry-sdk`."""

from openai import AsyncOpenAI
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import rollyard

# Add your own exporters to this provider as usual. Rollyard needs none.
trace.set_tracer_provider(TracerProvider())
tracer = trace.get_tracer(__name__)
Agent.instrument_all()

STOCK = {"bolts": 412, "hinges": 36, "nails": 1250, "screws": 980, "washers": 0}
# One client keeps its connections; each attempt brings its own address and key.
openai = AsyncOpenAI(api_key="set for each attempt")


def stock(item: str) -> int:
    """How many of an item are in the warehouse. Items have plural, lower-case names."""
    return STOCK.get(item, 0)


async def answer(task: dict, ctx: rollyard.Context) -> None:
    access = ctx.model()
    client = openai.with_options(base_url=access.base_url, api_key=access.api_key)
    model = OpenAIChatModel(access.model, provider=OpenAIProvider(openai_client=client))
    clerk = Agent(model, instructions=ctx.resources["instructions"], tools=[stock])
    reply = (await clerk.run(task["question"])).output

    # Nothing is returned: the reward is a span too.
    with tracer.start_as_current_span("grade") as span:
        span.set_attribute("rollyard.reward", float(reply.strip() == str(task["expected"])))
        span.set_attribute("rollyard.score.length", len(reply))
