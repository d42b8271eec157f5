"""Secrets stay out of what the model and the journal see. Every value here is made up."""

import base64
import random
import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.core.redaction import _TOKENS, MARKER, Secrets, in_file, in_variables
from nightcrew.workspace.setup.scrubbing import scrub
from tests.support.workspaces import TaskFiles


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


GITHUB = "ghp_" + noise(36)
KEY = "\n".join(["-----BEGIN RSA " + "PRIVATE KEY-----", noise(64), noise(22) + "==", "-----END"])


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("token=", GITHUB, "\n"),
        ('"a\\n', "github_pat_" + noise(82), '"'),
        ("", "sk-ant-api03-" + noise(90), ""),
        ("id ", "AKIA" + noise(16, string.ascii_uppercase), ","),
        ("aws_secret_access_key = ", noise(40), ""),
        ("", "xoxb-" + noise(40), ""),
        ("_authToken=", "npm_" + noise(36), ""),
        ("", f"eyJ{noise(20)}.eyJ{noise(30)}.{noise(43)}", " "),
        ("> Authorization: Bearer ", noise(30), "\r\n"),
        ("amqp://guest:", "p4ss-w0rd", "@queue/"),
        (KEY[:32], noise(64), "\n-----END"),
        (KEY[:31] + "\\n", noise(28), "\\n-----END"),
    ],
)
def test_a_token_is_known_by_its_shape_and_the_text_round_it_stays(before, secret, after):
    redacted = Secrets().redact(before + secret + after)
    marker = redacted.removeprefix(before).removesuffix(after)
    assert (marker[:10], len(marker)) == ("[redacted:", 17)


@pytest.mark.parametrize(
    "text",
    [
        "task-" + noise(40),
        "commit " + noise(40, "0123456789abcdef"),
        "postgres://postgres:postgres@db/ and http://user:${PASSWORD}@host and http://host:8080/a@b",
        "Authorization: Bearer {token}",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert Secrets(in_file("DB_PASSWORD=postgres\nHOST=user:${PASSWORD}")).redact(text) == text


@given(st.one_of(st.from_regex(re.compile(shape, re.ASCII), fullmatch=True) for shape in _TOKENS))
def test_the_search_of_long_words_alone_misses_no_shape_of_token(token):
    assert MARKER.search(Secrets().redact(f"a {token} b"))


def test_a_known_value_is_found_however_it_is_encoded():
    variables = {"KEY": 'a/b "c" 12', "INDEX": "https://me:p%40ss-1@host/", "INDEX_USER": "oauth2"}
    secrets = Secrets(in_variables(variables, variables))
    forms = ['a/b "c" 12', "a%2Fb%20%22c%22%2012", 'a/b \\"c\\" 12', "p@ss-1", "p%40ss-1"]
    forms += [base64.b64encode(raw).decode() for raw in (b'a/b "c" 12', b"me:p@ss-1")]
    assert [secrets.redact(form)[:10] for form in forms] == ["[redacted:"] * len(forms)
    assert secrets.redact("import oauth2") == "import oauth2"


def test_what_looks_secret_in_a_copied_file_is_known():
    text = f"""export API_KEY="two words 1" # Ours.\r\nPORT=543210\nKEY_FILE=/etc/ssl/a.pem
        {{"db": {{"password": "json-pw-1"}}}}\nauth:\n  token: yaml-token-1\n{KEY}"""
    found = {value for _, value in in_file(text)}
    assert found == {"two words 1", "json-pw-1", "yaml-token-1", noise(64), noise(22) + "=="}


PIECES = [GITHUB, KEY, "known-1", "known-12", "://u:", "s3cr3t-pw", "@", "\n", " ", "redacted", "]"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_redaction_keeps_lines_can_be_repeated_and_can_be_undone_with_the_original(text):
    secrets = Secrets([("A", "known-1"), ("B", "known-12"), ("C", "redacted:A")])
    redacted = secrets.redact(text)
    assert "known-1" not in redacted
    assert redacted.count("\n") == text.count("\n")
    assert secrets.redact(redacted) == redacted
    assert secrets.restore(redacted, text) == text


def test_a_diff_that_adds_a_known_secret_is_told_from_one_that_moves_it():
    secrets = Secrets([("PW", "known-1")])
    assert secrets.added_by("+a = known-1\n") == "[redacted:PW]"
    assert secrets.added_by("-a = known-1\n+b = known-1\n c = known-1\n") is None


def test_no_part_of_a_secret_is_left_where_a_flood_is_cut(repo):
    output = TaskFiles(repo).bash(f"yes {GITHUB} | head -n 30000")
    assert len({line for line in output.splitlines() if "left out" not in line}) == 1


@pytest.mark.parametrize(
    "line",
    [
        "API_KEY_V2=0a1b2c3d4e",
        "SECRET=/bcd1234Efgh+5678=",
        "PASSWORD=ab,cd1234",
        "PASSWORD=$ecr3t-phrase",
        "export PASSWORD=correct horse battery9",
    ],
)
def test_an_awkward_value_in_a_copied_file_is_known_whole(line):
    value = line.partition("=")[2]
    secrets = Secrets(in_file(f"{line}  # a comment\r\nKEY_FILE=/run/key.1\nTOKEN=$OTHER_1"))
    assert MARKER.fullmatch(secrets.redact(value))
    assert secrets.redact("/run/key.1 $OTHER_1") == "/run/key.1 $OTHER_1"


def test_part_of_a_private_key_is_redacted_too():
    body = [base64.b64encode(bytes([n]) * 48).decode() for n in range(4)]
    key = "\n".join(["-----BEGIN PRIVATE KEY-----", *body, "-----END PRIVATE KEY-----"])
    assert body[1] not in Secrets().redact(key.partition("\n")[2])
    assert body[1] not in Secrets().redact_excerpt(f"3: {body[1]}", key)


def test_a_short_secret_is_scrubbed_only_where_it_is_one(tmp_path):
    (file := tmp_path / "file").write_text("0123456789 http://me:123456@proxy _authToken=123456")
    scrub([tmp_path], [b"123456"])
    assert file.read_text() == "0123456789 http://me:xxxxxx@proxy _authToken=xxxxxx"
