#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace datadist {

// Starts a named thread that leaves asynchronous signals to the program's own threads.
template <class Body>
std::thread start_thread(const char* name, Body body) {
  return std::thread([name, body = std::move(body)] {
    sigset_t blocked;
    ::sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) ::sigdelset(&blocked, fault);
    ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    ::pthread_setname_np(::pthread_self(), name);
    body();
  });
}

}  // namespace datadist
