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

// Threads that live as long as a session. All of them follow one script of jobs, so nobody hands out work,
// and passing from one job to the next takes a single exchange of cache lines.
//
// Each thread starts on its own share of a job's tasks, so that it finds the same data in its cache every
// step, and then takes from the others' shares. A thread that the system has not scheduled therefore holds
// nobody up, unless it is in the middle of a task. It catches up later, through jobs that are already done.
class Team {
 public:
  using Work = void (*)(const void* context, int thread, int64_t task);

  // One thread's place in the script.
  class Member {
   public:
    int thread() const { return thread_; }
    // A job, for threads 0 to width - 1. All earlier jobs are done before it starts, and on thread 0 this
    // returns when it is done.
    void share(Work work, const void* context, int64_t tasks, int width);
    // A job for thread 0 alone, which is told so and does it before it goes on.
    bool works_alone() {
      follows_lone_job_ = true;
      return thread_ == 0;
    }

   private:
    friend Team;
    Member(Team& team, int thread, int64_t ticket) : team_(team), thread_(thread), ticket_(ticket) {}
    void wait(const std::function<void()>& help);

    Team& team_;
    int thread_;
    int64_t ticket_;  // Tasks are numbered through all jobs and runs. This is the next job's first.
    bool follows_lone_job_ = false;
    bool is_ahead_ = false;  // Of a job that it had no part in.
  };

  // Every thread must be given the same jobs. Outside of its tasks, a thread other than 0 may still be in the
  // script after `run` has returned, so there it must read only what never changes.
  Team(int threads, std::function<void(Member&)> script);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  // Goes through the script once, as thread 0.
  void run();

 private:
  // The two are apart since the others watch `finished`, and seldom look at `claimed`.
  struct Progress {
    alignas(128) std::atomic<int64_t> claimed = 0;   // In its share, every ticket below this is taken.
    alignas(128) std::atomic<int64_t> finished = 0;  // How many tasks it has done, of any share.
  };

  int64_t finished() const;
  void serve(int thread);
  void close();

  std::function<void(Member&)> script_;
  std::vector<Progress> progress_;
  std::atomic<bool> is_closing_ = false;
  alignas(128) std::atomic<int64_t> first_ticket_ = -1;  // Of the latest run.
  alignas(128) int64_t next_ticket_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace toposc
