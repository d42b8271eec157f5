"""What a coder's summary claims, checked against the journal.

These are patterns over English. They are narrow, since a false alarm teaches people to skip flags.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from nightcrew.core.state.evidence import Round
from nightcrew.core.text import listed

_DATA = "txt|toml|ya?ml|json|cfg|ini|html|css|xml|lock"
_EXTENSIONS = f"py|pyi|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|php|c|h|cc|cpp|hpp|sh|sql|md|rst|{_DATA}"
_PATH = rf"(?<![\w/.:-])(?:[\w.-]+/)*[\w.-]+\.(?:{_EXTENSIONS})(?![\w/(-]|\.\w)"
_PATHS = rf"(?P<paths>{_PATH}(?:(?:,? and |, ){_PATH})*)"
_CHANGED = "(?:add|chang|creat|delet|edit|fix|modifi|modify|patch|remov|touch|updat)(?:e|e?d|e?s)?"
_TESTS = (
    r"(?:(?:an?|new|some|more|two|three|\d+|unit|regression) )*test(?:s| cases?)?\b(?!-| \w+ing)"
)

_CHANGES_FILES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\b(?:{_CHANGED}|rewrote):? (?:only )?(?:the |a )?(?:new )?(?:files?:? )?{_PATHS}"
        r"(?= ?$| ?[,;:(]| (?:to|so|with|and|as|for|accordingly|too|only|which|that)\b)",
        # "Fixed comments in pyproject.toml" may be about a file that the program reads.
        rf"\b(?:added|fixed|updated|changed|wrote) [\w() -]{{1,60}}? in "
        rf"(?!\S+\.(?:{_DATA})\b){_PATHS}",
        rf"\b(?:add(?:ed|s)?|wrote) {_TESTS}[\w() -]{{0,60}}? (?:in|to) {_PATHS}",
        rf"{_PATHS} (?:was|were|has been|have been) (?:also )?{_CHANGED}\b",
    )
]
_CHANGES_ONLY = re.compile(rf"(?i)\b(?:only {_CHANGED}|{_CHANGED} only) {_PATHS}$")
_LEAVES_FILES = re.compile(rf"(?i){_PATHS} (?:is|are|was|were|remains?) (?:unchanged|untouched)")
_ADDS_TESTS = re.compile(
    rf"(?i)\b(?:add(?:ed|s)?|wrote) {_TESTS}(?= ?$| ?[,:]| (?:for|in|to|th|and))"
)
_LEAVES_TESTS = re.compile(
    r"(?i)\bno tests? (?:files? )?(?:was |were )?(?:changed|modified|touched)"
    r"|\b(?:did not|didn't) (?:change|modify|touch) (?:any|the) tests"
)
_TESTS_PASS = re.compile(
    r"(?i)\b(?P<all>all (?:the )?(?:\d+ )?|every |(?:whole|full|entire) )?"
    r"(?:tests?|(?:test )?suite)"
    r" (?:now |all |still )?(?:pass(?:e[sd])?\b|(?:are|is) (?:now |all )?(?:passing|green))"
)
_RAN_TESTS = re.compile(r"(?i)\bran (?:the |all )*(?:full |whole )?(?:tests|test suite|pytest)")
_HEDGED = re.compile(
    r"(?i)\b(?:not|no|never|without|should|could|would|might|must|if|when|once|until|unless|instead"
    r"|except|apart|already|previously|earlier|later|todo)\b|n't\b"
)


@lru_cache(2_000)  # Every view of a run asks this of each task.
def contradictions(
    round: Round, ran_commands: bool = True, testers: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """`testers` are files that the tester wrote, which the coder may not have known of."""
    return tuple(_contradictions(round, ran_commands, testers))


def _contradictions(round: Round, ran_commands: bool, testers: tuple[str, ...]) -> Iterator[str]:
    sentences = _sentences(round.summary)
    plain = [sentence for sentence in sentences if not _HEDGED.search(sentence)]
    yield from _about_files(round, plain, testers)
    if round.scrutiny and not round.scrutiny.test_files and any(map(_ADDS_TESTS.search, plain)):
        yield "says that tests were added, but no test file changed"
    if round.tampering and any(map(_LEAVES_TESTS.search, sentences)):
        yield "says that no test was changed, but some were"
    if not ran_commands and any(map(_RAN_TESTS.search, plain)):
        yield "says that the tests were run, but the coder ran no command"
    tested = round.tests if not round.failed_checks else None
    if tested and (claims := [found for s in plain if (found := _TESTS_PASS.search(s))]):
        if tested.outcome == "failed":
            yield "says that the tests pass, but they failed"
        elif tested.cases and tested.cases.failed and any(c["all"] for c in claims):
            yield f"says that all tests pass, but {tested.cases.failed:,} still failed"


def _about_files(round: Round, sentences: list[str], testers: tuple[str, ...]) -> Iterator[str]:
    files = round.change.files
    claimed = [path for pattern in _CHANGES_FILES for path in _named(pattern, sentences)]
    if absent := [p for p in dict.fromkeys(claimed) if not any(_is(p, file) for file in files)]:
        yield f"says that it changes {listed(absent)}, but the change does not"
    files = tuple(file for file in files if file not in testers)
    only = _named(_CHANGES_ONLY, sentences)
    if only and (others := [file for file in files if not any(_is(p, file) for p in only)]):
        yield f"says that it changes only {listed(only)}, but it also changes {listed(others)}"
    if touched := [path for path in _named(_LEAVES_FILES, sentences) if path in files]:
        yield f"says that it leaves {listed(touched)} alone, but it does not"


def _sentences(summary: str) -> list[str]:
    text = re.sub(r"[`*\"]", "", summary)
    parts = re.split(r"[.;!](?:\s+|$)|\n\s*(?:\n|-\s)", text)
    return [" ".join(part.split())[:600] for part in parts]


def _named(pattern: re.Pattern[str], sentences: list[str]) -> list[str]:
    lists = (found["paths"] for sentence in sentences for found in pattern.finditer(sentence))
    paths = (path.removeprefix("./") for paths in lists for path in re.findall(_PATH, paths))
    return [path for path in paths if not re.fullmatch(r"[A-Z]\w+\.js", path)]  # Node.js


def _is(named: str, file: str) -> bool:
    return f"/{file}".lower().endswith(f"/{named}".lower())
