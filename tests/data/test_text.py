import gzip

import pytest

from zoo import ZooError
from zoo.data.text import lines


@pytest.mark.parametrize(
    "content", ["café\nb\n", "\ufeffcafé\r\nb", "café\rb\r", "cafe\N{COMBINING ACUTE ACCENT}\nb"], ids=ascii
)
@pytest.mark.parametrize("name", ["a.txt", "a.txt.GZ"])
def test_text_as_people_save_it(tmp_path, content, name):
    (tmp_path / name).write_bytes(gzip.compress(content.encode()) if name.endswith("GZ") else content.encode())
    assert list(lines(tmp_path / name)) == [(1, "café"), (2, "b")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "a\ncafé".encode("latin-1"), "a.txt, line 2, is not UTF-8"),
        ("a.txt", "a\nb".encode("utf-16-le"), "line 1, is not UTF-8"),
        ("a.gz", gzip.compress(b"a" * 99)[:-9], "cannot read .*a.gz"),
    ],
    ids=["latin-1", "utf-16", "cut short"],
)
def test_what_is_not_text_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ZooError, match=message):
        list(lines(tmp_path / name))
