"""An object that lives in a process of its own, which a test can freeze or kill."""

import multiprocessing
import os
import signal

import psutil

from tests.support.waiting import eventually

# Forking from a process that has imported numpy already takes milliseconds.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["numpy", "pytest", "datadist"])


def _serve(pipe, environment, make, args, kwargs):
    os.environ.clear()
    os.environ.update(environment)
    subject = make(*args, **kwargs)
    while True:
        try:
            function, args, kwargs = pipe.recv()
        except EOFError:
            return
        try:
            bound = getattr(type(subject), function) if isinstance(function, str) else function
            pipe.send((True, bound(subject, *args, **kwargs)))
        except Exception as error:
            pipe.send((False, error))


class Remote:
    """`remote.method(...)` calls a method there, and `remote.run(f, ...)` calls f(object, ...)."""

    def __init__(self, make, *args, **kwargs):
        self._pipe, theirs = CONTEXT.Pipe()
        arguments = (theirs, dict(os.environ), make, args, kwargs)
        self._process = CONTEXT.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def __getattr__(self, method):
        return lambda *args, **kwargs: self.run(method, *args, **kwargs)

    def start(self, function, *args, **kwargs):
        self._pipe.send((function, args, kwargs))

    def result(self):
        worked, value = self._pipe.recv()
        if not worked:
            raise value
        return value

    def run(self, function, *args, **kwargs):
        self.start(function, *args, **kwargs)
        return self.result()

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)
        threads = psutil.Process(self.pid).threads()
        eventually(lambda: all(psutil.Process(each.id).status() == "stopped" for each in threads))

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()
