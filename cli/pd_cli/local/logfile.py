"""Reads the end of a log without reading all of it."""

import os
from pathlib import Path
from typing import BinaryIO

CHUNK_BYTES = 64 * 1024


def seek_last_lines(file: BinaryIO, lines: int) -> None:
    end = file.seek(0, os.SEEK_END)
    if lines == 0:
        return
    # The last byte belongs to the last line, whether or not it is a newline.
    position = end - 1
    while position > 0:
        start = file.seek(max(0, position - CHUNK_BYTES))
        chunk = file.read(position - start)
        newline = len(chunk)
        while (newline := chunk.rfind(b"\n", 0, newline)) >= 0:
            lines -= 1
            if lines == 0:
                file.seek(start + newline + 1)
                return
        position = start
    file.seek(0)


def tail(path: Path, lines: int = 20, max_bytes: int = 4096) -> str:
    with path.open("rb") as file:
        seek_last_lines(file, lines)
        file.seek(max(file.tell(), path.stat().st_size - max_bytes))
        return file.read(max_bytes).decode(errors="replace")
