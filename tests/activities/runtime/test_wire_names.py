"""Names and digests that a release has stored, which no move or rename may change."""

from temporalio import activity

from activities.registry import ACTIVITIES
from nightcrew.core.errors import UnreadableJournal
from nightcrew.core.settings import EffectSettings, SandboxSettings
from nightcrew.core.values import digest

RELEASED_ACTIVITIES = """
    bank begin_night call_model call_tool check_github check_machine check_mcp check_model
    check_setup check_tests close_run compact connect deliver end_checkup hear_update join
    look_at_run look_at_task merge notify open_run perform_effect prepare propose run_tests sync
"""


def test_every_released_activity_is_registered_under_its_name():
    registered = {activity._Definition.must_from_callable(each).name for each in ACTIVITIES}

    assert set(RELEASED_ACTIVITIES.split()) - registered == set()


def test_settings_have_the_digests_that_the_release_stored():
    """A test run's fingerprint covers the sandbox, and a request's id covers its effect."""
    sandbox = SandboxSettings(allow_hosts=["example.org:443"], forward_ports=[5432])
    effect = EffectSettings(name="deploy", run="make deploy", undo="make rollback")

    assert digest(sandbox) == "956a6bee92c8"
    assert digest((effect, "commit")) == "2bc5c13af15b"


def test_a_worker_reports_an_unreadable_journal_by_the_name_that_other_builds_look_for():
    assert UnreadableJournal.__name__ == "UnreadableJournal"
