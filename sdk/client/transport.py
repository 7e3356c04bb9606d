"""Sends requests, repeats them through outages, and turns refusals into our errors."""

import asyncio
import json
import logging
import ssl
import time
from functools import cache, lru_cache
from typing import Any

import httpx

from rollyard.backoff import backoff
from rollyard.errors import InputError, ServiceError, Unavailable, error_for_status
from rollyard.models.encoding import dumps

log = logging.getLogger(__name__)

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
REPLY_SECONDS = 30.0
CONNECT_SECONDS = 5.0
# A server that has never answered is more likely a wrong address than an outage.
FIRST_CONTACT_SECONDS = 2.0


_parsed = lru_cache(maxsize=64)(httpx.URL)


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def http_client(url: str, **options: Any) -> httpx.AsyncClient:
    """An httpx client with no cap on connections, which long polls would use up."""
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InputError(f"{url!r} is not an address: {error}") from None
    if address.scheme not in ("http", "https") or not address.host:
        raise InputError(f"{url!r} is not an address. It should look like http://127.0.0.1:8420.")
    return httpx.AsyncClient(
        base_url=address,
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
        # The environment's HTTP proxy cannot reach this machine's loopback.
        trust_env=address.host not in LOOPBACK_HOSTS,
        # Loading the certificates takes longer than many requests.
        verify=_tls() if address.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        **options,
    )


class Transport:
    """Every write carries an id that its sender chose, so any request is safe to repeat."""

    def __init__(self, url: str, token: str | None, retry_seconds: float):
        self.url = url.rstrip("/")
        self.retry_seconds = retry_seconds
        self._reached = False
        headers = {"Content-Type": "application/json"}
        if token:
            if not (token.isascii() and token.isprintable()) or token != token.strip():
                raise InputError("The token has a space at its end or a character outside ASCII.")
            headers["Authorization"] = f"Bearer {token}"
        self._headers = httpx.Headers(headers)
        self._http = http_client(self.url)

    async def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: dict[str, Any] | None = None,
        wait: float = 0,
        reply_seconds: float = REPLY_SECONDS,
    ) -> Any:
        """The reply's JSON. `wait` is how long the server may hold the request on purpose."""
        try:
            content = None if body is None else dumps(body).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"This cannot be sent as JSON: {error}.") from None
        # Built by hand: the client's own builder parses the URL three times, on the hot path.
        request = httpx.Request(
            method,
            _parsed(f"{self.url}/v1/{path}"),
            params=query and {name: value for name, value in query.items() if value is not None},
            headers=self._headers,
            content=content,
            extensions={
                "timeout": httpx.Timeout(wait + reply_seconds, connect=CONNECT_SECONDS).as_dict()
            },
        )
        failures, first_failure = 0, 0.0
        while True:
            try:
                return await self._once(request)
            except Unavailable as error:
                failures += 1
                first_failure = first_failure or time.monotonic()
                patience = self.retry_seconds
                if not self._reached:
                    patience = min(patience, FIRST_CONTACT_SECONDS)
                if time.monotonic() - first_failure >= patience:
                    raise
                if failures == 4 and self._reached:
                    log.warning("%s Still trying.", error)
                await asyncio.sleep(backoff(failures, first=0.02, longest=0.5))

    async def _once(self, request: httpx.Request) -> Any:
        try:
            response = await self._http.send(request)
        except httpx.RequestError as error:
            raise Unavailable(
                f"No answer from {self.url} ({str(error) or type(error).__name__}). "
                "Check the address, and that `rollyard serve` is running there."
            ) from error
        self._reached = True
        try:
            reply = json.loads(response.content)
        except ValueError:
            reply = None
        if response.is_success and reply is not None:
            return reply
        if isinstance(reply, dict) and "detail" in reply and "status" in reply:
            after = response.headers.get("Retry-After", "")
            kind = error_for_status(response.status_code)
            raise kind(str(reply["detail"]), float(after) if after.isdigit() else None)
        kind = Unavailable if response.is_server_error else ServiceError
        raise kind(
            f"{self.url} answered {response.status_code}, and not as Rollyard does: "
            f"{response.text[:200]!r}."
        )

    async def close(self) -> None:
        await self._http.aclose()
