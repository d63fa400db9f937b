#include "base/worker.hpp"

#include "base/thread.hpp"

namespace datadist {

bool Worker::post(std::function<void()> job) {
  std::lock_guard lock(mutex_);
  if (stopped_) return false;
  if (!thread_.joinable()) thread_ = start_thread(thread_name_, [this] { run(); });
  jobs_.push_back(std::move(job));
  posted_.notify_one();
  return true;
}

void Worker::stop() {
  std::lock_guard one_at_a_time(stopping_);
  {
    std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  posted_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Worker::run() {
  for (;;) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return stopped_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const auto job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace datadist
