"""Naive models of the guards. Each takes the whole history and says whether its last step trips."""

from tests.detection.similarity_model import float32, similarity


def alike(a, b, threshold):
    return similarity(a, b) >= float32(threshold)


def loop(calls, max_repeats, window):
    for period in range(1, window // max_repeats + 1):
        if (
            calls[-period * max_repeats :] == calls[-period:] * max_repeats
            and len(calls) >= period * max_repeats
        ):
            return True
    return False


def fuzzy_loop(calls, max_tool_repeats, max_alternations, window, threshold):
    def similar(a, b):
        return a[0] == b[0] and alike(a[1], b[1], threshold)

    recent = calls[-window:]
    if sum(similar(call, recent[-1]) for call in recent) >= max_tool_repeats:
        return True
    turns = recent[-2 * max_alternations :]
    return len(turns) == 2 * max_alternations and all(
        similar(turns[i], turns[i - 2]) and not similar(turns[i], turns[i - 1]) for i in range(2, len(turns))
    )


def loop_detection(steps, window, min_repeats, threshold):
    if steps[-1].result is None:
        return False
    known = [step for step in steps if step.result is not None][-window:]
    last = known[-1]
    repeats = [
        step
        for step in known
        if step.tool == last.tool
        and alike(step.args, last.args, threshold)
        and alike(step.result, last.result, threshold)
    ]
    return len(repeats) >= min_repeats


def stale_results(steps, stall_threshold, threshold):
    if steps[-1].result is None:
        return False
    results = [step.result for step in steps if step.result is not None]
    stale = [
        any(alike(earlier, result, threshold) for earlier in results[max(0, index - 10) : index])
        for index, result in enumerate(results)
    ]
    return stale[-stall_threshold:] == [True] * stall_threshold


def stalled_score(scores, stall_threshold):
    before, latest = scores[:-stall_threshold], scores[-stall_threshold:]
    return bool(before) and max(latest) <= max(before)


def retry(steps, max_retries):
    outcomes = [step.error for step in steps if step.tool == steps[-1].tool]
    return outcomes[-(max_retries + 1) :] == [True] * (max_retries + 1)


def ceiling(costs, limit):
    return sum(costs) + max(costs) >= limit


def admitted_times(times, limit):
    admitted = []
    for now in times:
        if sum(now - then < 60 for then in admitted) < limit:
            admitted.append(now)
    return admitted
