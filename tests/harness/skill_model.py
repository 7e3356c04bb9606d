"""A scripted model for SkillOpt on the toy problem of `harness.guides`."""

import json
import re

from harness import guides

FRONT = "---\nname: topics\ndescription: Answers well.\n---"
SKILL = f"{FRONT}\n\n# Topics\n\nAnswer well.\n"
PHASES = {
    "failures": "The failed attempts:",
    "successes": "The successful attempts:",
    "merge": "The patches:",
    "rank": "You are to choose the best",
    "rewrite": "The suggested edits:",
    "full_rewrite": "You are to write a better skill",
    "slow_update": "You are to write the guidance",
    "meta_update": "You are to write notes",
}
FAILED_BEFORE = "These changes were tried and failed:"


def phase(call):
    return next(name for name, words in PHASES.items() if words in call.prompt)


def skill_in(call):
    return re.search(r"The skill:\n```\n(.*?)\n```", call.prompt, re.DOTALL)[1]


def append(content):
    return {"op": "append", "content": content}


def patch(*edits):
    return json.dumps({"reasoning": "Because.", "edits": edits})


def helpful(call):
    """Adds what the feedback asks for. Its reply depends on the prompt alone."""
    kind, skill = phase(call), skill_in(call)
    rest = call.prompt.partition(PHASES[kind])[2]
    wanted = [t for t in re.findall(r"Name (\[t\d+\])", call.prompt) if t not in skill]
    edits = [json.loads(found) for found in re.findall(r'\{"op".*"\}$', rest, re.MULTILINE)]
    match kind:
        case "failures":
            return patch(*map(append, wanted))
        case "successes":
            return patch()
        case "merge":
            return patch(*edits)
        case "rank":
            return json.dumps({"keep": list(range(len(edits), 0, -1))})
        case "rewrite":
            return "\n".join(["```", skill, *(edit["content"] for edit in edits), "```"])
        case "full_rewrite":
            return "\n".join(["```", skill, *wanted[:2], "```"])
        case "slow_update":
            return json.dumps({"guidance": " ".join(wanted[:1])})
    return json.dumps({"notes": "Appending works."})


def job(model, *, train=8, val=8, test=4, budget=None, **skillopt):
    tables = guides.job(model, train=train, val=val, test=test, topics=train, budget=budget or {})
    settings = {"epochs": 2, "batch": 4, "group": 2, "max_edits": 1} | skillopt
    return tables | {
        "resources": {"guide": {"text": SKILL}},
        "optimizer": {"algorithm": "skillopt"},
        "skillopt": settings,
    }
