"""A table's header, at and just past each limit's real value."""

import pytest

import fairtrial

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("caps")]


def test_a_header_is_sought_in_fifty_rows_and_twenty_pairs_of_columns_are_read(tmp_path):
    pairs = "".join(f",p{number}_passed,p{number}_total" for number in range(21))
    rows = f"arm,score{pairs}\na,0{',1,2' * 21}\nb,1{',1,2' * 21}\n"
    (path := tmp_path / "t.csv").write_text("A title\n" * 49 + rows)
    metrics = fairtrial.analyze(path, metric="score", control="a").trials[0].metrics
    assert metrics.keys() == {"score", *(f"p{number}" for number in range(20))}
    path.write_text("A title\n" * 50 + rows)
    with pytest.raises(fairtrial.FairtrialError, match="column"):
        fairtrial.analyze(path, metric="score", control="a")
