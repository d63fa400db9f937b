// Giving up and taking the GIL. Once the interpreter is exiting, it ends a daemon thread that asks
// for the GIL by unwinding its stack, which would abort the process from within a destructor. Such
// a thread sleeps here instead, as it does in Python itself since 3.14.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace datadist {

template <class Take>
auto take_gil_or_sleep(Take take) {
  try {
    return take();
  } catch (...) {
    for (;;) ::pause();
  }
}

// For Python code that is run within a catch block, where no second one can catch that unwinding.
// `run` must not throw.
template <class Run>
void run_python_or_sleep(Run run) {
  struct Sleeper {
    bool unwound = true;
    ~Sleeper() {
      while (unwound) ::pause();
    }
  } sleeper;
  run();
  sleeper.unwound = false;
}

class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  ~GilReleased() {
    take_gil_or_sleep([this] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* const thread_ = PyEval_SaveThread();
};

class GilHeld {
 public:
  GilHeld() = default;
  GilHeld(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(before_); }

 private:
  const PyGILState_STATE before_ = take_gil_or_sleep([] { return PyGILState_Ensure(); });
};

}  // namespace datadist
