"""When a call asks for the hour-long cache, and which tasks share a cache key."""

from collections import Counter

from nightcrew.core.limits.caching import cache_key, needs_long_cache
from tests.support.direct import pinned
from tests.support.simulator import outcome, replied, shell, submission, used

CLAUDE, GPT = (pinned(name=name) for name in ("anthropic:claude-sonnet-5-5", "openai:gpt-6.1-sol"))


def long_for(drivers, model=CLAUDE):
    return [needs_long_cache(driver.run, driver.task, model) for driver in drivers]


def test_a_slow_command_lengthens_its_own_tasks_cache_and_slow_tests_everyones(sim):
    one, _ = drivers = sim.prepared(names=("one", "other"))
    one.turn(shell("ls"))
    assert long_for(drivers) == [False, False]

    one.finish(attempt := one.begin(), replied(attempt))
    one.finish(attempt := one.begin(), used(attempt, shell("make")), seconds=200)
    one.turn(submission("snapshot"))
    assert long_for(drivers) == [True, False]

    one.finish(attempt := one.begin(), outcome(attempt), seconds=200)
    assert (long_for(drivers), long_for(drivers, GPT)) == ([True, True], [False, False])


def test_tasks_share_a_cache_key_until_there_are_too_many_at_once(sim):
    def keys(id, model, concurrency):
        names = [f"t{n}" for n in range(40)]
        run = sim.start(id, names, limits={"concurrency": concurrency})[0].run
        return Counter(cache_key(run, task, model) for task in run.tasks.values())

    assert len(keys("few", GPT, 4)) == 1
    assert len(many := keys("many", GPT, 20)) == 5 and max(many.values()) < 20
    assert len(keys("older", GPT.but(request_format=1), 4)) == 40
