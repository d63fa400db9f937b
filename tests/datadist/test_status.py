import pickle
import re
from pathlib import Path

from datadist import DataDistError, Status

ROOT = Path(__file__).parents[2]


def test_the_core_and_python_have_the_same_28_codes():
    header = (ROOT / "native/src/base/error.hpp").read_text()
    native = [int(value, 0) for value in re.findall(r"^  k\w+ = (\w+),$", header, re.MULTILINE)]

    assert native == [status.value for status in Status]
    assert len(native) == 28


def test_the_manual_explains_every_code():
    manual = (ROOT / "docs/datadist.md").read_text()

    assert [status.name for status in Status if f"`{status.name}`" not in manual] == []


def test_an_error_shows_its_code_and_cause_and_crosses_processes():
    error = pickle.loads(pickle.dumps(DataDistError(0x5010B01A, "too slow")))

    assert (error.status, str(error)) == (Status.LLM_TIMEOUT, "LLM_TIMEOUT: too slow")


def test_an_unknown_code_reads_as_a_failure():
    assert DataDistError(12345, "from a newer peer").status is Status.LLM_FAILED
