"""The circuit breaker and the answers to failures, under any order of calls and outcomes."""

from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from nightcrew.core.fold.task import apply_to_task
from nightcrew.core.limits.backoff import backoff
from nightcrew.core.limits.breaker import Breaker
from nightcrew.core.planning.failures import Failure, answer_failure
from nightcrew.core.settings import Retry, Settings
from nightcrew.core.state.pins import Pins
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task

retries = st.builds(
    Retry,
    attempts=st.integers(1, 5),
    breaker_failures=st.integers(1, 5),
    backoff=st.floats(0.01, 60),
    max_backoff=st.floats(0.01, 600),
)
START = 1_000.0


def longest_wait(retry):
    return max(retry.backoff, retry.max_backoff)


def threshold(retry):
    return min(retry.attempts, retry.breaker_failures)


def after_calls(signals, retry):
    """One call at a time, each as soon as it may go."""
    breaker, now = Breaker(), START
    for n, signal in enumerate(signals):
        now += breaker.wait(now) + 1
        breaker = breaker.admitting(str(n)).after(str(n), now, signal, now, retry)
    return breaker, now


class Endpoint(RuleBasedStateMachine):
    """Calls that overlap and end in any order."""

    @initialize(retry=retries)
    def start(self, retry):
        self.retry, self.breaker, self.now = retry, Breaker(), START
        self.calls, self.probes, self.made = {}, set(), 0

    @rule(seconds=st.floats(0.001, 700))
    def time_passes(self, seconds):
        self.now += seconds

    @rule(callers=st.integers(1, 4))
    def ask(self, callers):
        for _ in range(callers):
            if not self.breaker.wait(self.now):
                self.made += 1
                self.calls[name := str(self.made)] = self.now
                if self.breaker.is_open:
                    self.probes.add(name)
                self.breaker = self.breaker.admitting(name)

    @precondition(lambda self: self.calls)
    @rule(data=st.data(), signal=st.sampled_from(["outage", "outage", "answered", "unknown"]))
    def end(self, data, signal):
        name, before = data.draw(st.sampled_from(sorted(self.calls))), self.breaker
        self.breaker = before.after(name, self.calls.pop(name), signal, self.now, self.retry)
        if name in self.probes:
            self.probes.remove(name)
            assert self.breaker.is_open == (signal != "answered")
            assert bool(self.breaker.wait(self.now)) == (signal == "outage")
        elif before.is_open:
            assert self.breaker == before, "only the probe moves an open breaker"
        elif signal != "outage":
            assert not self.breaker.is_open

    @invariant()
    def there_is_one_probe_at_most(self):
        assert len(self.probes) <= 1

    @invariant()
    def with_no_probe_out_one_may_go_within_the_longest_wait(self):
        if not self.probes:
            assert not self.breaker.wait(self.now + longest_wait(self.retry))

    @invariant()
    def it_survives_the_store(self):
        assert Breaker.model_validate_json(self.breaker.model_dump_json()) == self.breaker


TestOverlappingCalls = Endpoint.TestCase


@given(retries, st.lists(st.sampled_from(["outage", "outage", "answered", "unknown"]), max_size=30))
def test_it_is_open_exactly_when_enough_outages_came_since_the_last_answer(retry, signals):
    outages = 0
    for signal in signals:
        outages = 0 if signal == "answered" else outages + (signal == "outage")

    assert after_calls(signals, retry)[0].is_open == (outages >= threshold(retry))


@given(retries, st.integers(0, 30))
def test_one_answer_forgets_an_outage_of_any_length(retry, length):
    assert after_calls(["outage"] * length + ["answered"], retry)[0] == Breaker()


@given(retries, st.integers(0, 20))
def test_the_wait_between_probes_never_shrinks(retry, probes):
    def wait(outages):
        breaker, now = after_calls(["outage"] * outages, retry)
        return breaker.wait(now)

    outages = threshold(retry) + probes
    assert 0 < wait(outages) <= wait(outages + 1) + 1e-6


def test_an_answer_to_a_call_from_before_the_outage_does_not_hide_it():
    retry = Retry(breaker_failures=2)
    breaker = Breaker().after("first", START + 1, "outage", START + 2, retry)
    breaker = breaker.after("slow", START, "answered", START + 3, retry)

    assert breaker.after("second", START + 4, "outage", START + 5, retry).is_open


@given(retries, st.integers(1, 10**9))
def test_backoff_doubles_up_to_its_cap(retry, failures):
    assert backoff(retry, 1) == retry.backoff
    assert backoff(retry, failures + 1) == min(2 * backoff(retry, failures), longest_wait(retry))


def fail_until_answered(retry, failure, breaker_open=False, luck=0.5):
    """One step fails in the same way until something comes of it: the waits, and what came."""
    model, tasks = {"name": "openai-chat:local"}, [{"id": "job", "brief": "job"}]
    settings = Settings(test="true", model=model, tasks=tasks, retry=retry)
    pins = Pins.model_construct(settings=settings)
    task, waits = Task(spec=settings.tasks[0]), []
    run = Run(id="run", seq=1, started=START, updated=START, pins=pins, tasks={"job": task})
    for _ in range(200):
        failed, also = answer_failure(
            run, task, failure, breaker_open=breaker_open, now=START, luck=luck
        )
        if also:
            return waits, also[0]
        waits.append(failed.retry_at - START)
        task = apply_to_task(task, failed, START)
    raise AssertionError("it would go on for ever")


@given(retries, st.sampled_from(["outage", "error"]), st.floats(0, 1))
def test_a_step_gets_its_attempts_with_growing_waits_and_no_more(retry, fault, luck):
    waits, answer = fail_until_answered(retry, Failure(fault=fault, error="No."), luck=luck)

    assert len(waits) + 1 == retry.attempts and waits == sorted(waits)
    assert answer.kind == "task.shelved" and "retry.attempts" in answer.reason


@given(retries, st.floats(0, 3_600), st.floats(0, 1))
def test_a_rate_limit_is_waited_out_and_one_that_never_lifts_asks_a_person(retry, after, luck):
    limited = Failure(fault="rate_limit", error="Slow down.", retry_after=after)

    waits, answer = fail_until_answered(retry.but(per_task=1), limited, luck=luck)

    assert len(waits) == 99 and min(waits) >= after - 1e-6
    assert (answer.kind, answer.about) == ("request.opened", "provider")


@given(retries)
def test_an_open_breaker_spares_a_task_for_hours_but_not_for_ever(retry):
    down = Failure(fault="outage", error="Down.")

    waits, answer = fail_until_answered(retry.but(per_task=1), down, breaker_open=True)

    assert sum(backoff(Retry(), probe + 3) for probe in range(len(waits))) > 4 * 3600
    assert answer.kind == "task.shelved"
