import pytest

from fairtrial.core.text import format_dollars


@pytest.mark.parametrize(
    ("usd", "text"), [(None, "unknown"), (0, "$0.00"), (1234.5, "$1,234.50"), (0.0171, "$0.017"), (4.3e-5, "$0.000043")]
)
def test_dollars_are_written_in_plain_digits(usd, text):
    assert format_dollars(usd) == text
