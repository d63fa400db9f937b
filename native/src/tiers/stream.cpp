#include "tiers/stream.hpp"

#include "base/interruption.hpp"

namespace datadist {

void Completion::wait(double timeout_seconds) const {
  const Time began = Clock::now();
  const Time deadline = began + checked_duration(timeout_seconds, "timeout");
  while (outcome_.wait_until(next_look(deadline)) != std::future_status::ready) {
    if (interrupted(began)) throw interruption();
    if (Clock::now() < deadline) continue;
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
