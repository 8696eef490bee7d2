// Launches move only within a stretch, which lies between the ends of loops.
#include <unordered_map>
#include <utility>

#include "base/lists.h"
#include "driver/gpu_groups.h"

namespace toposc {
namespace {

using kernels::GpuTarget;
using Round = std::vector<LaunchGroup>;

struct Stretch {
  int first = 0;
  int last = 0;
  int64_t repeats = 1;
  int depth = 0;        // How many loops are around it.
  int whole_loop = -1;  // The innermost loop of which it is all, if any.
  bool opens_loop = false;
  bool closes_loop = false;
};

std::vector<Stretch> stretches_of(const Plan& plan) {
  std::vector<Stretch> stretches;
  std::vector<int> open;
  int next_loop = 0;
  for (int position = 0; position < plan.launches.size(); ++position) {
    const int opened_before = next_loop;
    while (next_loop < plan.loops.size() && plan.loops[next_loop].first == position)
      open.push_back(next_loop++);
    if (next_loop > opened_before || stretches.empty() || stretches.back().closes_loop) {
      stretches.push_back({.first = position,
                           .depth = static_cast<int>(open.size()),
                           .opens_loop = next_loop > opened_before});
      for (const int loop : open) stretches.back().repeats *= plan.loops[loop].count;
    }
    Stretch& stretch = stretches.back();
    stretch.last = position;
    stretch.closes_loop = !open.empty() && plan.loops[open.back()].last == position;
    if (stretch.closes_loop && plan.loops[open.back()].first == stretch.first)
      stretch.whole_loop = open.back();
    while (!open.empty() && plan.loops[open.back()].last == position) open.pop_back();
  }
  return stretches;
}

// Takes a stretch's launches in order. Each joins the groups that it waits for, if that is quicker, and else
// goes in the first round that it can.
class RoundFinder {
 public:
  RoundFinder(const Plan& plan, const Stretch& stretch, LaunchGrouper& grouper)
      : plan_(plan), stretch_(stretch), grouper_(grouper) {}

  std::vector<Round> run() && {
    for (int position = stretch_.first; position <= stretch_.last; ++position) place(position);
    std::vector<Round> rounds(last_round_ + 1);
    for (Placed& placed : groups_) {
      if (!placed.group.launches.empty()) rounds[placed.round].push_back(std::move(placed.group));
    }
    return rounds;
  }

 private:
  struct Placed {
    LaunchGroup group;
    int round = 0;
  };
  struct Users {
    std::optional<int> writer;
    std::vector<int> readers;  // Since then.
  };

  // What runs early holds its results for longer.
  int earliest_round(int position) const {
    constexpr int kMostRoundsEarly = 2;
    constexpr int64_t kNegligibleBytes = 16 << 10;
    const bool takes_memory =
        std::ranges::any_of(plan_.launches[position].arguments, [&](const auto& argument) {
          const Buffer& buffer = plan_.buffers[argument.buffer];
          return buffer.space == Space::Arena && buffer.first == position && buffer.bytes > kNegligibleBytes;
        });
    return takes_memory ? std::max(last_round_ - kMostRoundsEarly, 0) : 0;
  }

  // Of the groups that must come before it, those in the latest round.
  std::vector<int> awaited_groups(int position) {
    std::vector<int> launches;
    for (const Launch::Argument& argument : plan_.launches[position].arguments) {
      Users& users = users_[argument.buffer];
      if (users.writer) launches.push_back(*users.writer);
      if (argument.written) {
        append(launches, users.readers);
        users = {position};
      } else {
        users.readers.push_back(position);
      }
    }
    std::erase(launches, position);
    std::vector<int> groups;
    int latest = 0;
    for (const int launch : launches) {
      groups.push_back(group_of_[launch - stretch_.first]);
      latest = std::max(latest, groups_[groups.back()].round);
    }
    std::erase_if(groups, [&](int group) { return groups_[group].round < latest; });
    sort_unique(groups);
    return groups;
  }

  void place(int position) {
    const std::vector<int> awaited = awaited_groups(position);
    const double seconds = plan_.launches[position].estimated_seconds / static_cast<double>(stretch_.repeats);
    Placed placed = {{{position}, {}, seconds}, earliest_round(position)};
    if (!awaited.empty() && groups_[awaited[0]].round >= placed.round) {
      placed.round = groups_[awaited[0]].round + int{!join_to(awaited, placed.group)};
    }
    last_round_ = std::max(last_round_, placed.round);
    group_of_.push_back(0);
    for (const int launch : placed.group.launches)
      group_of_[launch - stretch_.first] = static_cast<int>(groups_.size());
    groups_.push_back(std::move(placed));
  }

  bool join_to(const std::vector<int>& awaited, LaunchGroup& group) {
    std::vector<int> launches = group.launches;
    double slowest = 0;
    for (const int other : awaited) {
      append(launches, groups_[other].group.launches);
      slowest = std::max(slowest, groups_[other].group.seconds);
    }
    std::ranges::sort(launches);
    std::optional<LaunchGroup> joined = grouper_.join(std::move(launches), {}, stretch_.repeats);
    if (!joined || joined->seconds >= slowest + group.seconds) return false;
    group = std::move(*joined);
    for (const int other : awaited) groups_[other].group = {};
    return true;
  }

  const Plan& plan_;
  const Stretch& stretch_;
  LaunchGrouper& grouper_;
  std::vector<Placed> groups_;
  std::vector<int> group_of_;  // By launch, from the stretch's first.
  std::unordered_map<int, Users> users_;
  int last_round_ = 0;
};

class PlanArranger {
 public:
  PlanArranger(const Plan& plan, const std::vector<expr::Kernel>& kernels, const GpuTarget& target)
      : plan_(plan),
        old_kernels_(kernels),
        target_(target),
        grouper_(plan, kernels, target),
        lifetimes_(plan.buffers.size()),
        kept_kernels_(kernels.size(), -1),
        loops_(plan.loops) {}

  void run() {
    for (const Stretch& stretch : stretches_of(plan_)) {
      const int first = static_cast<int>(launches_.size());
      add_stretch(stretch);
      const Span span = {first, static_cast<int>(launches_.size()) - 1};
      if (stretch.opens_loop) loop_starts_[stretch.first] = {span.first, stretch.last};
      if (stretch.closes_loop) loop_ends_[stretch.last] = {stretch.first, span.last};
    }
  }

  void write_to(Plan& plan, std::vector<expr::Kernel>& kernels) && {
    for (size_t id = 0; id < plan.buffers.size(); ++id) {
      Buffer& buffer = plan.buffers[id];
      if (buffer.space != Space::Arena) continue;
      // What enters or leaves a loop stays live through all of it.
      const auto start = loop_starts_.find(buffer.first);
      const auto end = loop_ends_.find(buffer.last);
      Span& live = lifetimes_[id];
      if (start != loop_starts_.end() && buffer.last > start->second.last) live.first = start->second.first;
      if (end != loop_ends_.end() && buffer.first < end->second.first) live.last = end->second.last;
      buffer.first = live.first;
      buffer.last = live.last;
    }
    std::erase_if(loops_, [](const Loop& loop) { return loop.count == 0; });
    for (Loop& loop : loops_) {
      loop.first = loop_starts_.at(loop.first).first;
      loop.last = loop_ends_.at(loop.last).last;
    }
    plan.loops = std::move(loops_);
    plan.launches = std::move(launches_);
    kernels = std::move(kernels_);
  }

 private:
  struct Span {
    int first = INT32_MAX;
    int last = -1;
  };

  void add_stretch(const Stretch& stretch) {
    const std::vector<Round> rounds = RoundFinder(plan_, stretch, grouper_).run();
    if (const std::optional<LaunchGroup> loop = as_one_launch(stretch, rounds)) {
      loops_[stretch.whole_loop].count = 0;
      return add_round({*loop}, stretch.repeats / loop->series.steps);
    }
    for (const Round& round : rounds) add_round(round, stretch.repeats);
  }

  std::optional<LaunchGroup> as_one_launch(const Stretch& stretch, const std::vector<Round>& rounds) {
    if (stretch.whole_loop < 0) return std::nullopt;
    const int64_t steps = plan_.loops[stretch.whole_loop].count;
    std::vector<int> launches = first_integers(stretch.last - stretch.first + 1);
    for (int& launch : launches) launch += stretch.first;
    const std::optional<LaunchGroup> loop =
        grouper_.join(std::move(launches),
                      {.steps = steps, .counter = expr::kFirstCounter + stretch.depth - 1}, stretch.repeats);
    double apart = 0;
    for (const Round& round : rounds) apart += std::ranges::max(round, {}, &LaunchGroup::seconds).seconds;
    return steps > 1 && loop && loop->seconds < apart * static_cast<double>(steps) ? loop : std::nullopt;
  }

  // Groups that take less time than starting them does go side by side.
  void add_round(const Round& round, int64_t repeats) {
    const int first = static_cast<int>(launches_.size());
    Round tiny;
    size_t tiny_nests = 0;
    for (const LaunchGroup& group : round) {
      const std::optional<LaunchGroup> as_series =
          group.launches.size() == 1 ? grouper_.join(group.launches, {}, repeats) : group;
      if (group.series.steps > 1 || !as_series || as_series->seconds > 2 * GpuTarget::kLaunchSeconds) {
        add_launch({group}, repeats);
        continue;
      }
      if (tiny_nests + group.launches.size() > LaunchGrouper::kMostNests) {
        add_launch(std::exchange(tiny, {}), repeats);
        tiny_nests = 0;
      }
      tiny.push_back(*as_series);
      tiny_nests += group.launches.size();
    }
    if (!tiny.empty()) add_launch(tiny, repeats);
    for (const Launch& launch : std::span(launches_).subspan(first)) {
      for (const Launch::Argument& argument : launch.arguments) {
        Span& live = lifetimes_[argument.buffer];
        live = {std::min(live.first, first), static_cast<int>(launches_.size()) - 1};
      }
    }
  }

  void add_launch(const Round& groups, int64_t repeats) {
    if (groups.size() == 1 && groups[0].launches.size() == 1 && groups[0].series.steps == 1) {
      Launch& launch = launches_.emplace_back(plan_.launches[groups[0].launches[0]]);
      int& kept = kept_kernels_[launch.kernel];
      if (kept < 0) {
        kept = static_cast<int>(kernels_.size());
        kernels_.push_back(old_kernels_[launch.kernel]);
      }
      launch.kernel = kept;
      return;
    }
    Launch& launch = launches_.emplace_back();
    expr::Kernel kernel;
    for (const LaunchGroup& group : groups) {
      kernel.series.push_back(group.series);
      for (const int position : group.launches) absorb(plan_.launches[position], launch, kernel);
    }
    sort_unique(launch.nodes);
    const auto [joined, is_new] = joined_kernels_.try_emplace(to_string(kernel));
    if (is_new) {
      joined->second = {static_cast<int>(kernels_.size()), kernels::gpu_launch_shape(kernel, target_)};
      kernels_.push_back(std::move(kernel));
    }
    launch.kernel = joined->second.first;
    launch.tasks = joined->second.second.tasks;
    launch.estimated_seconds = joined->second.second.seconds * static_cast<double>(repeats);
  }

  // A buffer is one argument, however many nests use it.
  void absorb(const Launch& part, Launch& whole, expr::Kernel& kernel) const {
    std::vector<int> numbers;
    for (size_t i = 0; i < part.arguments.size(); ++i) {
      const Launch::Argument& argument = part.arguments[i];
      const auto known = std::ranges::find(whole.arguments, argument.buffer, &Launch::Argument::buffer);
      numbers.push_back(static_cast<int>(known - whole.arguments.begin()));
      if (known == whole.arguments.end()) {
        whole.arguments.push_back(argument);
        kernel.arguments.push_back(old_kernels_[part.kernel].arguments[i]);
      }
      Launch::Argument& merged = whole.arguments[numbers.back()];
      kernel.arguments[numbers.back()].read = merged.read |= argument.read;
      kernel.arguments[numbers.back()].written = merged.written |= argument.written;
      if (argument.written) merged.node = argument.node;
    }
    kernels::append_nest(kernel, old_kernels_[part.kernel], numbers);
    append(whole.nodes, part.nodes);
    whole.recomputed |= part.recomputed;
    whole.flops += part.flops;
    whole.bytes_moved += part.bytes_moved;
  }

  const Plan& plan_;
  const std::vector<expr::Kernel>& old_kernels_;
  const GpuTarget& target_;
  LaunchGrouper grouper_;
  std::vector<Span> lifetimes_;    // By buffer.
  std::vector<int> kept_kernels_;  // The new number of each old kernel that is still used.
  std::unordered_map<std::string, std::pair<int, kernels::LaunchShape>> joined_kernels_;
  // By the old position of a loop's end: its new position, and the old one of the stretch's other end.
  std::unordered_map<int, Span> loop_starts_;
  std::unordered_map<int, Span> loop_ends_;
  std::vector<Loop> loops_;  // One that has become a launch has no iterations.
  std::vector<Launch> launches_;
  std::vector<expr::Kernel> kernels_;
};

}  // namespace

void arrange_in_rounds(Plan& plan, std::vector<expr::Kernel>& kernels, const GpuTarget& target) {
  PlanArranger arranger(plan, kernels, target);
  arranger.run();
  std::move(arranger).write_to(plan, kernels);
}

}  // namespace toposc
