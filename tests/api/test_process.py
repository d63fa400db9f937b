import resource
import subprocess
import sys

PROGRAM = """
import resource
from pd_api import process

async def main():
    print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])

resource.setrlimit(resource.RLIMIT_NOFILE, (100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
process.run(main())
"""


def test_a_process_takes_all_the_descriptors_it_may():
    shown = subprocess.check_output([sys.executable, "-c", PROGRAM])

    assert int(shown) == resource.getrlimit(resource.RLIMIT_NOFILE)[1]
