"""A scripted chat model on a loopback port. It speaks OpenAI's and Anthropic's protocols.

    with chat_model(lambda call: f"You said {call.prompt}") as model:
        job = {"models": {"reflection": model.spec()}}

The script gets a `Call` and returns a text, a `Say` or a `Refuse`. It runs on the request's own
thread, so it may block. A list of such replies, or a single one, does in place of a function.
"""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Call:
    number: int
    path: str
    body: dict
    key: str | None

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def prompt(self):
        """The last message."""
        return self.messages[-1]["content"]

    @property
    def system(self):
        found = (each["content"] for each in self.messages if each["role"] == "system")
        return self.body.get("system") or next(found, "")


@dataclass
class Say:
    """`usage` is (tokens in, tokens out), or None for a server that reports none."""

    content: str | None
    finish_reason: str = "stop"
    usage: tuple[int, int] | None = (100, 20)
    tool_calls: list[dict] | None = None


@dataclass
class Refuse:
    """With status 0, the connection is closed without an answer."""

    status: int
    message: str = "refused"
    headers: dict[str, str] = field(default_factory=dict)


class ChatModel(ThreadingHTTPServer):
    """`calls` has every request to chat, and `answered` those that got a reply with status 200.

    Beyond `at_once` calls it answers 429. With a `key`, it answers 401 to any other, quoting it.
    """

    request_queue_size = 256

    def __init__(self, script, key=None, at_once=None, retry_after="0.2"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.key, self.at_once, self.retry_after = script, key, at_once, retry_after
        self.calls, self.answered = [], []
        self.busy = self.most_at_once = 0
        self._lock = threading.Lock()

    def spec(self, **settings):
        """A `[models.NAME]` table for this model."""
        return {"base_url": self.url, "model": "scripted", **settings}

    def answer(self, path, body, key):
        with self._lock:
            call = Call(len(self.calls), path, body, key)
            self.calls.append(call)
            if self.key and key != self.key:
                return Refuse(401, f"Incorrect API key provided: {key}")
            if self.at_once and self.busy >= self.at_once:
                return Refuse(429, "Too many requests", {"Retry-After": self.retry_after})
            self.busy += 1
            self.most_at_once = max(self.most_at_once, self.busy)
        try:
            reply = self.script(call) if callable(self.script) else self.script
            if isinstance(reply, list):
                reply = reply[min(call.number, len(reply) - 1)]
        finally:
            with self._lock:
                self.busy -= 1
        if isinstance(reply, Refuse):
            return reply
        self.answered.append(call)
        return reply if isinstance(reply, Say) else Say(reply)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        """Quiet."""

    @property
    def _key(self):
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key") or bearer or None

    def do_GET(self):
        if self.server.key and self._key != self.server.key:
            self._refuse(Refuse(401, f"Incorrect API key provided: {self._key}"))
        else:
            self._send(200, json.dumps({"object": "list", "data": [{"id": "scripted"}]}))

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if len(data) < int(self.headers["Content-Length"]):
            raise ConnectionResetError
        if self.path not in ("/v1/chat/completions", "/v1/messages"):
            return self._refuse(Refuse(404, "No such route"))
        body = json.loads(data)
        reply = self.server.answer(self.path, body, self._key)
        if isinstance(reply, Refuse):
            return self._refuse(reply)
        if self.path == "/v1/messages":
            return self._send(200, json.dumps(_anthropic(reply)))
        if body.get("stream"):
            return self._send(200, _stream(reply), {"Content-Type": "text/event-stream"})
        return self._send(200, json.dumps(_openai(reply)))

    def _refuse(self, refusal):
        if refusal.status:
            body = json.dumps({"error": {"message": refusal.message}})
            self._send(refusal.status, body, refusal.headers)
        else:
            self.close_connection = True

    def _send(self, status, text, headers=()):
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": str(len(text.encode()))}
        for name, value in (usual | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())


def _openai(say):
    message = {"role": "assistant", "content": say.content}
    if say.tool_calls:
        message["tool_calls"] = say.tool_calls
    choice = {"index": 0, "message": message, "finish_reason": say.finish_reason}
    reply = {"id": "chat", "object": "chat.completion", "created": 0, "model": "scripted"}
    if say.usage:
        names = ("prompt_tokens", "completion_tokens", "total_tokens")
        reply["usage"] = dict(zip(names, (*say.usage, sum(say.usage)), strict=True))
    return reply | {"choices": [choice]}


def _stream(say):
    whole = _openai(say) | {"object": "chat.completion.chunk"}
    choice = whole["choices"][0]
    choice["delta"] = choice.pop("message")
    chunks = [json.dumps(whole | {"usage": None}), json.dumps(whole | {"choices": []}), "[DONE]"]
    return "".join(f"data: {chunk}\n\n" for chunk in chunks)


def _anthropic(say):
    return {
        "id": "message",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [{"type": "text", "text": say.content or ""}],
        "stop_reason": "max_tokens" if say.finish_reason == "length" else "end_turn",
        "usage": dict(zip(("input_tokens", "output_tokens"), say.usage or (), strict=False)),
    }


@contextmanager
def chat_model(script, **options):
    with ChatModel(script, **options) as model:
        thread = threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield model
        finally:
            model.shutdown()
            thread.join()
