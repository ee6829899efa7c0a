"""What looks like a credential, and what only has a credential's name."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.core.secrets import SecretScanMode, find_secrets
from fairtrial.scaffold.templates import BUNDLED_FOLDER

RANDOM = "q7Lm2Zx9Rt4Vb8Nc1Kd5Hf3Jw6Ys0PgAe4Tu"
S, T, C = SecretScanMode.SETTINGS, SecretScanMode.TEXT, SecretScanMode.CODE
FOUND_BY = {
    f"key is {'sk-ant'}-api03-{RANDOM}": {S, T, C},
    f"-----BEGIN RSA {'PRIVATE'} KEY-----\r\n{RANDOM * 2}": {S, T, C},
    f'"accessToken": "{RANDOM}"': {S, T},
    f"OPENAI_KEY={RANDOM}": {S, T},
    f'command = "curl -H \\"Authorization: Bearer {RANDOM}\\""': {S, T},
    f"postgres://me:{RANDOM}@db/app": {S, T},
    '"--password",\n  "sunshine"': {S},
    'PGPASSWORD = "sunshine"': {S},
    'API_KEY_2 = "made-up-value"': {S},
    f"task-{RANDOM} and a flask-{RANDOM}": set(),
    "AKIAIOSFODNN7EXAMPLE": set(),
    'api_key_env = "ANTHROPIC_API_KEY"\ntoken_env = "CLAUDE_CODE_OAUTH_TOKEN"\nkey_command = "read-the-key"': set(),
    'Authorization = "Bearer ${MY_TOKEN}"\nTOKEN=$MY_TOKEN\nTOKEN="$(cat token.txt)"': set(),
    'SORT_KEY = "created_at"\ntokenizer = "cl100k_base"\nMAX_TOKENS = "10000000"': set(),
    'API_KEY = "sk-no-key-required"\npostgres://postgres:postgres@localhost/app': set(),
    "Return the token: something short.\ntoken = response.token": set(),
    f"\0binary TOKEN={RANDOM}": set(),
}


@pytest.mark.parametrize("text", FOUND_BY, ids=range(len(FOUND_BY)))
def test_the_more_a_file_is_like_code_the_less_is_suspected(text):
    assert {scan for scan in SecretScanMode if find_secrets(text.encode(), scan)} == FOUND_BY[text]


def test_nothing_that_we_bundle_is_suspected():
    examples = (Path(__file__).parents[2] / "examples").rglob("*.toml")
    files = [path for path in (*BUNDLED_FOLDER.rglob("*"), *examples) if path.is_file()]
    assert len(files) > 50
    assert [path for path in files if find_secrets(path.read_bytes(), SecretScanMode.SETTINGS)] == []


@given(st.lists(st.sampled_from([b"token", b"key", b"=", b":", b'"', b"\\", b"--", b" ", b"\n", b"://", b"\xff\xfe"])))
def test_a_secret_is_found_on_its_line_whatever_comes_before(pieces):
    before = b"." + b"".join(pieces) + b".\n"
    found = find_secrets(before + f"MY_TOKEN={RANDOM}\n".encode(), SecretScanMode.TEXT)
    assert (found[-1].line, found[-1].value) == (before.count(b"\n") + 1, RANDOM)
