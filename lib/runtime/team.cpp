#include "runtime/team.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <future>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/shape.h"

namespace toposc {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the gaps within and between steps, and short enough not to hog an idle core.
constexpr std::chrono::microseconds kSpinTime{1000};
constexpr int kSpinsPerYield = 2000;
// Looking at another thread's share takes the cache line from it, which costs it as much as a short task.
constexpr int kSpinsBeforeHelping = 40;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class Patience {
 public:
  int64_t spins() const { return spins_; }

  // Gives the time waited so far, as of the last look at the clock.
  Clock::duration spin() {
    relax();
    if (++spins_ % kSpinsPerYield != 0 && waited_ < kSpinTime) return waited_;
    if (spins_ == kSpinsPerYield) start_ = Clock::now();
    std::this_thread::yield();
    return waited_ = Clock::now() - start_;
  }

 private:
  int64_t spins_ = 0;
  Clock::time_point start_;
  Clock::duration waited_{};
};

}  // namespace

int available_threads() {
  cpu_set_t allowed;
  int64_t count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                      : std::thread::hardware_concurrency();
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0)
    count = std::min(count, ceil_div(quota, period));
  return static_cast<int>(std::max<int64_t>(count, 1));
}

void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(available_threads(), count))
    helpers.push_back(std::async(std::launch::async, take_turns));
  take_turns();
  for (std::future<void>& helper : helpers) helper.get();
}

Team::Team(int threads, std::function<void(Member&)> script)
    : script_(std::move(script)), progress_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) threads_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    close();
    fail("cannot start ", threads, " threads: ", error.what());
  }
}

Team::~Team() { close(); }

void Team::close() {
  is_closing_ = true;
  first_ticket_ = std::numeric_limits<int64_t>::min();
  first_ticket_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Team::run() {
  if (!threads_.empty()) {
    first_ticket_ = next_ticket_;
    first_ticket_.notify_all();
  }
  Member member(*this, 0, next_ticket_);
  script_(member);
  next_ticket_ = member.ticket_;
}

void Team::serve(int thread) {
  for (int64_t seen = -1;;) {
    for (Patience patience; first_ticket_.load(std::memory_order_relaxed) == seen;) {
      if (patience.spin() >= kSpinTime) first_ticket_.wait(seen);
    }
    seen = first_ticket_;
    if (is_closing_) return;
    Member member(*this, thread, seen);
    script_(member);
  }
}

// No task of a job starts before the last job is done, so this passes a ticket only when all below it are.
int64_t Team::finished() const {
  int64_t total = 0;
  for (const Progress& progress : progress_) total += progress.finished.load(std::memory_order_acquire);
  return total;
}

void Team::Member::wait(const std::function<void()>& help) {
  for (Patience patience; team_.finished() < ticket_ && !team_.is_closing_.load(std::memory_order_relaxed);) {
    if (patience.spins() == kSpinsBeforeHelping && help) help();
    // Nobody wakes a thread from these naps, but the others do its share if it is late.
    if (const auto waited = patience.spin(); thread_ != 0 && waited >= kSpinTime)
      std::this_thread::sleep_for(waited / 32);
  }
}

void Team::Member::share(Work work, const void* context, int64_t tasks, int width) {
  std::atomic<int64_t>& finished = team_.progress_[thread_].finished;
  const auto report = [&](int64_t count) {
    finished.store(finished.load(std::memory_order_relaxed) + count, std::memory_order_release);
  };
  if (std::exchange(follows_lone_job_, false)) {
    ++ticket_;
    is_ahead_ = thread_ != 0;
    if (thread_ == 0) report(1);
  }
  if (is_ahead_ && thread_ < width) wait({});
  const int64_t first = std::exchange(ticket_, ticket_ + tasks);
  is_ahead_ = thread_ >= width;
  if (is_ahead_ || team_.is_closing_.load(std::memory_order_relaxed)) return;

  const auto work_through = [&](int owner) {
    std::atomic<int64_t>& claimed = team_.progress_[owner].claimed;
    const int64_t begin = first + (tasks * owner / width);
    const int64_t end = first + (tasks * (owner + 1) / width);
    int64_t done = 0;
    for (int64_t seen = claimed.load(std::memory_order_relaxed); std::max(seen, begin) < end;) {
      const int64_t ticket = std::max(seen, begin);
      if (!claimed.compare_exchange_weak(seen, ticket + 1, std::memory_order_relaxed)) continue;
      work(context, thread_, ticket - first);
      seen = ticket + 1;
      ++done;
    }
    if (done > 0) report(done);
  };
  work_through(thread_);
  const auto help = [&] {
    for (int other = 1; other < width; ++other) work_through((thread_ + other) % width);
  };
  wait(std::cref(help));
}

}  // namespace toposc
