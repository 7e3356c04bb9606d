"""Sends a ticket to the route whose lines in the guide are nearest to it in meaning."""

import re
from functools import lru_cache
from typing import Any

import rollyard

try:
    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from tokenizers import Tokenizer, Truncation
except ImportError as error:
    raise ImportError(f'{error}. In the Rollyard checkout, run: pip install ".[routing]"') from None

MODEL = "Xenova/all-MiniLM-L6-v2"
LINE = re.compile(r"^- (.+) -> (\S.*?)\s*$", re.MULTILINE)


def fetch(file: str) -> str:
    cached = try_to_load_from_cache(MODEL, file)
    if isinstance(cached, str):
        return cached
    try:
        return hf_hub_download(MODEL, file)
    except Exception as error:
        raise rollyard.Retry(
            f"{MODEL} could not be downloaded ({error}). The first run needs the network."
        ) from None


# Loaded on import: a failed download then stops the worker before it takes a task, and a slow one
# does not count against a task's timeout.
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1  # The worker's slots and processes supply the parallelism.
network = onnxruntime.InferenceSession(
    fetch("onnx/model_quantized.onnx"), options, providers=["CPUExecutionProvider"]
)
tokenizer = Tokenizer.from_file(fetch("tokenizer.json")).compile()


@lru_cache(maxsize=50_000)
def embed(text: str) -> np.ndarray:
    """One text at a time: the quantized model's output depends on what else is in a batch."""
    ids = np.array([tokenizer.encode(text, padding=None, truncation=Truncation(256)).ids], np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    return unit(network.run(None, inputs)[0][0].mean(axis=0))


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


@lru_cache(maxsize=256)
def read_guide(guide: str) -> tuple[list[str], np.ndarray]:
    """The routes, and for each the mean direction of its `- text -> route` lines."""
    vectors: dict[str, list[np.ndarray]] = {}
    for text, name in LINE.findall(guide):
        vectors.setdefault(name, []).append(embed(text))
    if not vectors:
        raise ValueError("The guide has no lines of the form `- text -> route`.")
    return list(vectors), np.stack([unit(np.mean(each, axis=0)) for each in vectors.values()])


def route(task: dict[str, Any], ctx: rollyard.Context) -> rollyard.Result:
    with ctx.span("classify") as span:
        names, centres = read_guide(ctx.resources["guide"])
        similarities = centres @ embed(task["text"])
        chosen = names[similarities.argmax()]
        span.set(route=chosen, similarity=round(float(similarities.max()), 3))
    right = chosen == task["expected"]
    return rollyard.Result(
        reward=float(right),
        output=chosen,
        feedback="Right." if right else f"This belongs to {task['expected']}, not {chosen}.",
    )
