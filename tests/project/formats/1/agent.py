def answer(task, ctx):
    with ctx.span("look up", topic=task["expected"]):
        return float(task["expected"] in ctx.resources["notes"])
