"""How the service's figures are printed."""

from statistics import median

missed = []


def show(name, samples, unit, digits=0):
    """Prints the median and the range, and returns the median."""
    middle, low, high = (f"{each(samples):,.{digits}f}" for each in (median, min, max))
    spread = f" ({low} to {high}, n={len(samples)})" if len(samples) > 1 else ""
    print(f"{name:58} {middle} {unit}{spread}", flush=True)
    return median(samples)


def target(name, value, *, at_least=None, at_most=None):
    met = value >= at_least if at_most is None else value <= at_most
    missed.extend([] if met else [name])
    bound = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
    print(f"  {name:56} {value:.3g}, target {bound}: {'met' if met else 'MISSED'}", flush=True)
