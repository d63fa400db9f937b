import time


def eventually(check, seconds=30):
    """The first truthy result of `check`. A failed assertion in it counts as "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        late = time.monotonic() > deadline
        try:
            if result := check():
                return result
        except AssertionError:
            if late:
                raise
        assert not late, f"still {result!r} after {seconds} s"
        time.sleep(0.05)
