"""The example in docs/llm-datadist.md."""

import re
import subprocess
import sys


def test_the_example_runs(pytestconfig, free_port, cleanup):
    manual = (pytestconfig.rootpath / "docs/llm-datadist.md").read_text()
    programs = re.findall(r"```python\n(.*?)```", manual.replace("26500", str(free_port())), re.S)
    prefill, decode = ([sys.executable, "-u", "-c", program] for program in programs)
    owner = cleanup.enter_context(
        subprocess.Popen(prefill, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    )
    cleanup.callback(owner.kill)
    assert owner.stdout.readline().startswith("Serving")
    printed = subprocess.check_output(decode, text=True, timeout=60)
    assert printed == "[7. 3. 0. 0. 0. 0. 0. 0.]\n"
    assert printed.strip() in manual
    owner.communicate("\n", timeout=60)
    assert owner.returncode == 0
