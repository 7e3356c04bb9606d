"""Sends three tasks to whichever worker serves the server named in ROLLYARD_SERVER."""

import rollyard

tasks = [{"name": name, "expected": f"Hello, {name}!"} for name in ("Ada", "Björn", "千尋")]
with rollyard.Client() as client:
    for rollout in client.map(tasks, {"greeting": "Hello, {name}!"}):
        print(rollout.status, rollout.reward)
