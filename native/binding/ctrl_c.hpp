// Ends the main thread's wait for a SIGINT that is sure to become a KeyboardInterrupt. No handler
// runs here: one that closed the endpoint would wait for the very call that it had interrupted.
#pragma once

#include <unistd.h>

#include <csignal>

#include "convert.hpp"

namespace datadist {

inline bool ctrl_c_is_pending() noexcept {
  if (::gettid() != ::getpid()) return false;
  const GilHeld gil;
  // The built-in module, because Python code would run the handlers.
  const auto signal = nb::steal(PyImport_GetModule(nb::str("_signal").ptr()));
  if (!signal.is_valid()) return false;
  try {
    if (!signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"))) return false;
  } catch (const std::exception&) {
    return false;  // The core's waits cannot be left by an exception of Python's.
  }
  if (!PyOS_InterruptOccurred()) return false;
  PyErr_SetInterrupt();  // Looking has cleared it.
  return true;
}

}  // namespace datadist
