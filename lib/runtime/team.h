#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace toposc {

// How many threads this process can keep busy, by its affinity mask and its control group's quota.
int available_threads();

// Calls `work(0)` to `work(count - 1)` on all those threads. For compiling, where starting threads is no
// cost.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work);

// Threads that live as long as a session. Each starts on its own share of a job's tasks, so that it finds
// the same data in its cache every step, and then takes from the others' shares. A thread that the system
// has not scheduled therefore holds nobody up, unless it is in the middle of a task.
class Team {
 public:
  using Work = void (*)(const void* context, int thread, int64_t task);

  explicit Team(int threads);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  // Returns when all tasks are done. Threads 0 to width - 1 take part, and the caller is thread 0.
  void run(Work work, const void* context, int64_t tasks, int width);

 private:
  struct alignas(128) Share {
    std::atomic<uint64_t> range = 0;  // The next task in the low half, and the end in the high half.
    Work work = nullptr;
    const void* context = nullptr;
    int width = 0;
    int shares_to_visit = 0;
    std::atomic<uint32_t> is_asleep = 0;
  };

  static bool claim(Share& share, bool from_back, int64_t& task);
  int64_t work_through(int thread, int64_t first_task);
  void wait_for_work(Share& share);
  void serve(int thread);

  std::vector<Share> shares_;
  alignas(128) std::atomic<int64_t> finished_ = 0;  // Tasks of all jobs so far, but for thread 0's.
  alignas(128) int64_t expected_ = 0;
  alignas(128) std::atomic<bool> is_closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace toposc
