// A bounded set of threads that help a caller with the parts of one job.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/call.hpp"

namespace datadist {

class HelperPool {
 public:
  explicit HelperPool(size_t max_threads) : max_threads_(max_threads) {}
  ~HelperPool() { stop(); }

  // Runs part(0) to part(count - 1), returns when all have ended, and rethrows the first failure.
  // The caller takes every part that no helper has started, so helpers that are stuck on a frozen
  // peer cost other jobs some speed and never their progress. The parts must heed `call`.
  void run(size_t count, const Call& call, const std::function<void(size_t)>& part);

  void stop();

 private:
  struct Job {
    const std::function<void(size_t)>& part;
    const size_t count;
    size_t started = 0;
    size_t finished = 0;
    std::exception_ptr failure{};
    std::condition_variable done{};
  };

  void hire(size_t wanted);
  void help();
  void run_next_part(Job& job, std::unique_lock<std::mutex>& lock);

  const size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable work_;
  std::deque<Job*> jobs_;  // Those with parts not yet started.
  std::vector<std::thread> threads_;
  size_t idle_ = 0;
  bool stopped_ = false;
};

}  // namespace datadist
