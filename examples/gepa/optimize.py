"""Stock `gepa.optimize`, with its rollouts on Rollyard's workers. In three terminals:

rollyard serve
rollyard worker program.py:agent --server http://127.0.0.1:8420
python optimize.py
"""

import gepa
from program import adapter, chat

from rollyard.gepa import RemoteAdapter

# The seed says nothing of the form that these answers take. Reflection has to find it.
TASKS = [
    {"input": f"What is {n} times 7?", "answer": f"<<{n * 7}>>", "additional_context": {}}
    for n in range(11, 23)
]

with RemoteAdapter(adapter, timeout_seconds=120) as remote:  # Reads ROLLYARD_SERVER.
    result = gepa.optimize(
        seed_candidate={"system": "Answer the question."},
        trainset=TASKS[:6],
        valset=TASKS[6:],
        adapter=remote,
        reflection_lm=lambda prompt: chat([{"role": "user", "content": prompt}]),
        max_metric_calls=24,
    )

print(f"Validation: {result.val_aggregate_scores[0]:.2f} to {max(result.val_aggregate_scores):.2f}")
print(result.best_candidate["system"])
