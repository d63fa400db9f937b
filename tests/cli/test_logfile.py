import io
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from pd_cli.local import logfile


@given(st.text("ab\n").map(str.encode), st.integers(0, 6), st.integers(1, 9))
def test_seek_last_lines_agrees_with_splitting(content, lines, chunk_bytes):
    file = io.BytesIO(content)
    with patch.object(logfile, "CHUNK_BYTES", chunk_bytes):
        logfile.seek_last_lines(file, lines)
    assert file.read() == b"".join(content.splitlines(keepends=True)[::-1][:lines][::-1])


def test_tail_keeps_the_end_of_a_long_line(tmp_path):
    (tmp_path / "log").write_text("x" * 100 + "end")
    assert logfile.tail(tmp_path / "log", max_bytes=5) == "xxend"
