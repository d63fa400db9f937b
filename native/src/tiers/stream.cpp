#include "tiers/stream.hpp"

namespace datadist {

void Completion::wait(double timeout_seconds) const {
  if (outcome_.wait_for(checked_duration(timeout_seconds, "timeout")) !=
      std::future_status::ready) {
    throw Error(Status::kWaitProcessTimeout, "the stream is still at work after ", timeout_seconds,
                " s");
  }
  outcome_.get();
}

Completion Stream::enqueue(std::function<void()> work) {
  return post([this, work = std::move(work)] {
    std::unique_lock lock(mutex_);
    if (failure_) {
      throw Error(failure_->status(), "skipped after an earlier failure: ", failure_->what());
    }
    lock.unlock();
    try {
      work();
    } catch (const std::exception& exception) {
      lock.lock();
      throw *(failure_ = as_error(exception));
    }
  });
}

void Stream::synchronize(double timeout_seconds) {
  post([] {}).wait(timeout_seconds);
  std::lock_guard lock(mutex_);
  if (const auto failure = std::exchange(failure_, std::nullopt)) throw *failure;
}

Completion Stream::post(std::function<void()> job) {
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(job));
  Completion completion(task->get_future().share());
  if (!worker_.post([task] { (*task)(); })) {
    throw Error(Status::kEngineFinalized, "the stream is closed");
  }
  return completion;
}

}  // namespace datadist
