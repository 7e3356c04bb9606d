"""`{placeholders}` in prompts. Unlike with `str.format`, every other brace is text."""

import re
from collections.abc import Mapping

_BRACED = re.compile(r"\{([^{}]+)\}")
# The first branch takes LaTeX such as \frac{a}{b} out of the way of the second.
_NAMED = re.compile(r"\\[A-Za-z]{2,}(?:\{[^{}]*\})+|\{([^\W\d]\w*)\}")


def fill(text: str, values: Mapping[str, object]) -> str:
    """Replaces `{name}` for each name in `values`, in one pass: a value is never filled itself."""
    return _BRACED.sub(lambda found: str(values.get(found[1], found[0])), text)


def placeholders(text: str) -> frozenset[str]:
    """The identifiers that stand alone in braces. JSON and LaTeX's arguments are not counted."""
    return frozenset(filter(None, _NAMED.findall(text)))
