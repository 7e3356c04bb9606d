"""The worker protocol driven by hand, one step at a time."""


def queue(service, count=1, **fields):
    return service.client.submit([{"input": {"n": n}, **fields} for n in range(count)])


def register(service, **fields):
    return service.client.register({"name": "by-hand", **fields}).id


def take(service, worker=None, wait=30):
    (lease,) = service.client.claim(worker or register(service), wait=wait).attempts
    return lease


def running(service, **fields):
    """Queues one rollout and claims it."""
    queue(service, **fields)
    return take(service)


def span(id="s1", **attributes):
    return {"span_id": id, "name": "step", "attributes": attributes}


def outage(message="connection refused", **fields):
    return {"error": {"kind": "infrastructure", "message": message, **fields}}


def statuses(rollout):
    return [attempt.status for attempt in rollout.attempts]
