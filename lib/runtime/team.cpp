#include "runtime/team.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <future>

#include "base/shape.h"

namespace toposc {
namespace {

// Long enough to bridge the gaps within and between steps, and short enough not to hog an idle core.
constexpr std::chrono::microseconds kSpinTime{1000};
constexpr int kSpinsPerYield = 2000;
constexpr int kSpinsBeforeTakingOver = 100;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

bool is_empty(uint64_t range) { return static_cast<uint32_t>(range) == range >> 32; }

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

Team::Team(int threads) : shares_(threads) {
  for (int thread = 1; thread < threads; ++thread) threads_.emplace_back([this, thread] { serve(thread); });
}

Team::~Team() {
  is_closing_ = true;
  for (Share& share : shares_) {
    share.is_asleep = 0;
    share.is_asleep.notify_one();
  }
  for (std::thread& thread : threads_) thread.join();
}

bool Team::claim(Share& share, bool from_back, int64_t& task) {
  uint64_t range = share.range.load(std::memory_order_relaxed);
  while (!is_empty(range)) {
    if (!share.range.compare_exchange_weak(range, from_back ? range - (uint64_t{1} << 32) : range + 1,
                                           std::memory_order_acquire))
      continue;
    task = from_back ? static_cast<int64_t>(range >> 32) - 1 : static_cast<uint32_t>(range);
    return true;
  }
  return false;
}

// The job cannot end, nor its description change, while this thread has tasks that it has not reported.
int64_t Team::work_through(int thread, int64_t first_task) {
  const Share& own = shares_[thread];
  own.work(own.context, thread, first_task);
  int64_t done = 1;
  for (int offset = 0; offset < own.shares_to_visit; ++offset) {
    for (int64_t task = 0; claim(shares_[(thread + offset) % own.width], offset != 0, task); ++done)
      own.work(own.context, thread, task);
  }
  return done;
}

void Team::run(Work work, const void* context, int64_t tasks, int width) {
  for (int thread = 0; thread < width; ++thread) {
    Share& share = shares_[thread];
    share.work = work;
    share.context = context;
    share.width = width;
    // Looking at another share costs as much as a short task, and with one each there is seldom any to take.
    share.shares_to_visit = tasks == width ? 0 : width;
    // Task 0 is not offered, so that the caller always has a first task.
    const uint64_t first = std::max<int64_t>(tasks * thread / width, 1);
    share.range = first | static_cast<uint64_t>(tasks * (thread + 1) / width) << 32;
    if (share.is_asleep != 0) {
      share.is_asleep = 0;
      share.is_asleep.notify_one();
    }
  }
  expected_ += tasks - work_through(0, 0);
  for (int spins = 1; finished_.load(std::memory_order_acquire) != expected_; ++spins) {
    spins % kSpinsPerYield == 0 ? std::this_thread::yield() : relax();
    for (int thread = 1; spins == kSpinsBeforeTakingOver && thread < width; ++thread) {
      for (int64_t task = 0; claim(shares_[thread], true, task); --expected_) work(context, 0, task);
    }
  }
}

void Team::wait_for_work(Share& share) {
  const auto has_work = [&] { return !is_empty(share.range) || is_closing_; };
  std::chrono::steady_clock::time_point deadline;
  for (int spins = 1; !has_work(); ++spins) {
    relax();
    if (spins % kSpinsPerYield != 0) continue;
    const auto now = std::chrono::steady_clock::now();
    if (spins == kSpinsPerYield) deadline = now + kSpinTime;
    if (now < deadline) {
      std::this_thread::yield();
      continue;
    }
    share.is_asleep = 1;
    if (!has_work()) share.is_asleep.wait(1);
    share.is_asleep = 0;
    spins = 0;
  }
}

void Team::serve(int thread) {
  while (!is_closing_) {
    wait_for_work(shares_[thread]);
    if (int64_t task = 0; claim(shares_[thread], false, task))
      finished_.fetch_add(work_through(thread, task), std::memory_order_release);
  }
}

}  // namespace toposc
