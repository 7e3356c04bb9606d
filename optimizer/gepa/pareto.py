"""The Pareto frontier: the candidates that are best at something."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence


def best_sets(scores: Mapping[int, Mapping[str, float]], task_ids: Iterable[str]) -> list[set[int]]:
    """For each task, the candidates that share its best score."""
    sets = []
    for task_id in task_ids:
        top = max(rewards[task_id] for rewards in scores.values())
        sets.append({number for number, rewards in scores.items() if rewards[task_id] == top})
    return sets


def survivors(sets: Sequence[set[int]], means: Mapping[int, float]) -> dict[int, int]:
    """The frontier, each candidate with the number of sets that it is in.

    From the lowest mean up, a candidate is dropped if it would leave none of its sets empty.
    """
    left = [set(each) for each in sets]
    for number in sorted(means, key=lambda number: (means[number], number)):
        own = [each for each in left if number in each]
        if all(len(each) > 1 for each in own):
            for each in own:
                each.remove(number)
    return dict(sorted(Counter(number for each in left for number in each).items()))
