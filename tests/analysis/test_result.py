"""The result's types behave as ordinary frozen dataclasses do."""

from fairtrial.analysis.result import Finding, Note, Savings


def test_results_are_compared_hashed_and_shown_by_their_fields():
    finding = Finding(code="floor", message="Low.")
    assert len({finding, Finding(code="floor", message="Low."), Finding(code="floor", message="Lower.")}) == 2
    assert finding != Finding(code="ceiling", message="Low.")
    assert Savings() != (0, None)
    assert repr(Note(time="noon", text="Hm.")) == "Note(time='noon', text='Hm.', about=None)"
