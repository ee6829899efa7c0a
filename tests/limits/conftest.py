import pytest

from support.caps import capped_here


@pytest.fixture
def caps():
    with capped_here():
        yield
