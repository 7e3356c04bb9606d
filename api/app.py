"""Puts the application together."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import Any

from fastapi import FastAPI

import rollyard
from rollyard.api.access import Gatekeeper
from rollyard.api.entrance import Entrance
from rollyard.api.metrics import Metrics
from rollyard.api.replies import handle_errors
from rollyard.api.routes import resources, rollouts, runs, service, workers
from rollyard.api.settings import Settings
from rollyard.store.store import Store

# Routes are tried in order, so the busiest come first.
ROUTERS = (
    workers.router,
    rollouts.router,
    runs.router,
    resources.router,
    service.router,
    service.probes,
)


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        # Tokens are checked before routing, where FastAPI cannot see it.
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        return schema


def create_app(settings: Settings) -> FastAPI:
    """Opens and migrates the database, which the application's lifespan closes."""
    store = Store(settings.db, settings.redis, settings.policy)
    metrics = Metrics(store.waiters)
    store.observers.append(metrics.observe)
    gatekeeper = Gatekeeper(settings.tokens, store.signer)

    optional = []
    for name in ("proxy", "otlp", "dashboard"):
        try:
            optional.append(import_module(f"rollyard.api.{name}.routes"))
        except ImportError as error:
            logging.getLogger(__name__).debug("%s is left out: %s", name, error)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with store.running(upkeep=settings.upkeep), AsyncExitStack() as stack:
            for module in optional:
                if hasattr(module, "lifespan"):
                    await stack.enter_async_context(module.lifespan(app))
            yield

    app = _App(
        title="Rollyard",
        version=rollyard.__version__,
        summary="Queue rollouts, work on them, and keep the runs that they belong to.",
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.settings = settings
    app.state.store, app.state.metrics, app.state.gatekeeper = store, metrics, gatekeeper
    app.add_middleware(
        Entrance,
        gatekeeper=gatekeeper,
        limits=settings.limits,
        metrics=metrics,
        dialects=[each.refusal for each in optional if hasattr(each, "refusal")],
    )
    handle_errors(app)
    for router in (*ROUTERS, *(module.router for module in optional)):
        app.include_router(router)
    return app
