// One thread that runs jobs in the order they were posted. It starts with the first job.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace datadist {

class Worker {
 public:
  explicit Worker(const char* thread_name) : thread_name_(thread_name) {}
  ~Worker() { stop(); }

  // The job may block, but must not throw. False if the worker has stopped.
  [[nodiscard]] bool post(std::function<void()> job);

  // Returns when every job posted so far has run.
  void stop();

 private:
  void run();

  const char* const thread_name_;
  std::mutex stopping_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> jobs_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace datadist
