"""charset-normalizer guesses, so these show that its guesses never decide what a file says."""

import codecs
import random
import subprocess
import sys

import pytest

from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode_text_file
from fairtrial.importers.files import decode_table_text

WESTERN = ["a", "arm,score", " ", "\n", "1", "é", "Zoë", "€", "“ñ”", "\x1b[31m", "\x07", "\t", "# coding: cp1252\n"]
ANY = [*WESTERN, "😀", "日本語", "一", "Привет", "مرحبا", "Ã©", "\x85", "\u200b", "e\u0301"]
MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
}


def texts(pieces):
    """Yield the empty text, each piece alone, and then mixtures that are mostly short."""
    rng = random.Random(0)
    yield from ("", "+/v8", *pieces)
    for _ in range(150):
        chosen = rng.sample(pieces, rng.randint(1, 5))
        yield "".join(rng.choices(chosen, k=rng.choice([2, 3, 5, 20, 1500])))


def test_valid_utf8_is_never_read_as_anything_else():
    for text in texts(ANY):
        assert decode_text_file(text.encode(), "file") == text
        assert decode_table_text(text.encode(), "file") == text


@pytest.mark.parametrize("encoding", MARKS)
def test_a_byte_order_mark_decides_and_is_dropped(encoding):
    for text in texts(ANY):
        data = MARKS[encoding] + text.encode(encoding)
        assert decode_table_text(data, "file") == text
        if "32" not in encoding:
            assert decode_text_file(data, "file") == text


def test_windows_1252_is_read_in_a_table_and_refused_elsewhere():
    for text in texts(WESTERN):
        data = f"é\n{text}".encode("cp1252")
        assert decode_table_text(data, "file") == f"é\n{text}"
        with pytest.raises(BadInput, match=r"^file, line \d+: byte 0x.. is not UTF-8. Save the file as UTF-8"):
            decode_text_file(data, "file")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_mark_is_read_in_a_table_and_refused_elsewhere(encoding):
    rows = ["".join(f"{cell},1\n" for cell in text.split()) or "a" for text in texts([f"{each} " for each in ANY])]
    for text in (*rows, *filter(None, texts(WESTERN))):
        if sum(ord(character) < 256 for character in text[:200]) > len(text[:200]) / 2:
            assert decode_table_text(text.encode(encoding), "file") == text
            with pytest.raises(BadInput, match=r"^file.* Save the file as UTF-8"):
                decode_text_file(text.encode(encoding), "file")


@pytest.mark.parametrize("read", [decode_text_file, decode_table_text])
def test_a_binary_file_is_refused(read):
    rng = random.Random(0)
    files = [rng.randbytes(rng.choice([40, 41, 5000])) + b"\0" for _ in range(150)]
    table = b"arm,score\nplain,1\n"
    files += [table + b"\0", table + b"\0\n", table * 900 + b"\0\0", bytes(64), "arm,score\n".encode("utf-16")[:-1]]
    for data in files:
        with pytest.raises(BadInput, match=r"^file.* Save .*UTF-8"):
            read(data, "file")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_one_accent_at_the_end_of_a_very_large_table(encoding):
    text = "plain,1\n" * 1_400_000 + "é"
    is_same = decode_table_text(text.encode(encoding), "file") == text
    assert is_same


def test_every_line_ending_becomes_a_newline():
    assert decode_text_file(b"a\r\nb\rc\n", "file") == "a\nb\nc\n"


def test_the_command_line_starts_without_the_detector():
    check = "import sys, fairtrial.cli; sys.exit('charset_normalizer' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_mark_is_read_though_its_other_byte_order_looks_latin_too(encoding):
    text = "arm,一一一\n" * 30  # U+4E00, which is an N with its bytes exchanged
    assert decode_table_text(text.encode(encoding), "file") == text
