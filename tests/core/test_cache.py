"""A cached folder is built once, and is whole or absent."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairtrial.core.cache import load_or_build


def is_whole(folder):
    return (folder / "whole").exists()


@pytest.mark.parametrize("in_place", [False, True])
def test_many_threads_replace_a_damaged_folder_once(tmp_path, in_place):
    folder, builds = tmp_path / "entry", []
    (folder / "left-over").mkdir(parents=True)

    def build(target):
        builds.append(target == folder)
        time.sleep(0.1)
        (target / "whole").mkdir(parents=True)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: load_or_build(folder, is_whole, build, in_place=in_place), range(8)))
    assert builds == [in_place]
    assert [path.name for path in folder.iterdir()] == ["whole"]


def test_a_failed_build_leaves_no_folder(tmp_path):
    def build(draft):
        (draft / "whole").touch()
        raise OSError

    with pytest.raises(OSError):
        load_or_build(tmp_path / "entry", is_whole, build)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]
