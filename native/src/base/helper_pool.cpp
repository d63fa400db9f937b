#include "base/helper_pool.hpp"

#include <system_error>

#include "base/thread.hpp"

namespace datadist {

void HelperPool::run(size_t count, const Call& call, const std::function<void(size_t)>& part) {
  if (count == 1) return part(0);
  Job job{part, count};
  std::unique_lock lock(mutex_);
  hire(count - 1);
  jobs_.push_back(&job);
  for (size_t i = 1; i < count; ++i) work_.notify_one();
  while (job.started < count) run_next_part(job, lock);
  while (!job.done.wait_for(lock, kLookInterval, [&] { return job.finished == count; })) {
    lock.unlock();
    call.heed_interruption();
    lock.lock();
  }
  if (job.failure) std::rethrow_exception(job.failure);
}

void HelperPool::stop() {
  std::vector<std::thread> threads;
  {
    std::lock_guard lock(mutex_);
    stopped_ = true;
    threads.swap(threads_);
  }
  work_.notify_all();
  for (auto& thread : threads) thread.join();
}

void HelperPool::hire(size_t wanted) {
  threads_.reserve(max_threads_);
  try {
    for (; !stopped_ && idle_ < wanted && threads_.size() < max_threads_; ++idle_) {
      threads_.push_back(start_thread("dd-helper", [this] { help(); }));
    }
  } catch (const std::system_error&) {
    // At the process's thread limit, the caller does the work.
  }
}

void HelperPool::help() {
  std::unique_lock lock(mutex_);
  for (;;) {
    work_.wait(lock, [this] { return stopped_ || !jobs_.empty(); });
    if (stopped_) return;
    --idle_;
    run_next_part(*jobs_.front(), lock);
    ++idle_;
  }
}

void HelperPool::run_next_part(Job& job, std::unique_lock<std::mutex>& lock) {
  const size_t index = job.started++;
  if (job.started == job.count) std::erase(jobs_, &job);
  lock.unlock();
  try {
    job.part(index);
    lock.lock();
  } catch (...) {
    lock.lock();
    if (!job.failure) job.failure = std::current_exception();
  }
  if (++job.finished == job.count) job.done.notify_one();
}

}  // namespace datadist
