#include <bit>

#include "base/lists.h"
#include "base/shape.h"
#include "kernels/gpu_cost.h"
#include "kernels/gpu_schedule.h"

namespace toposc::kernels {
namespace {

using expr::Axis;

constexpr int64_t kLongestThreadSum = 512;
constexpr int64_t kLongestWave = 16384;
constexpr int kCoalesced = 32;  // Neighbouring f32s that memory serves together.
constexpr int kSector = 8;      // And the fewest that it serves.

int64_t rounds_of(const TeamWork& work, const GpuTeams& teams) {
  return work.per_term == 0 ? 0 : ceil_div(work.length, int64_t{teams.size} * teams.term_run);
}

int64_t passes_of(const GpuTeams& teams, int workgroup_size) {
  return ceil_div(teams.chunk, teams.points_at_a_time(workgroup_size));
}

// For `outputs` of the nest's points, which `threads` could share.
GpuTeams teams_for(const TeamWork& work, int64_t outputs, int64_t threads, int workgroup_size) {
  GpuTeams teams = {.is_adjacent = work.is_adjacent};
  if (work.per_term != 0 && work.is_adjacent) {
    teams.term_run = work.has_runs ? kRun : 1;
  } else if (work.has_runs && outputs % kRun == 0 && outputs >= 2 * threads) {
    teams.run = kRun;
  }
  if (work.per_term == 0) return teams;
  const int64_t to_fill =
      std::min<int64_t>(ceil_div(threads * teams.run, std::max<int64_t>(outputs, 1)),
                        work.is_adjacent || outputs < kSector ? workgroup_size : workgroup_size / kSector);
  const int64_t wanted = std::max<int64_t>({to_fill, work.is_adjacent ? kCoalesced / teams.term_run : 1,
                                            ceil_div(work.length, kLongestThreadSum)});
  const int64_t useful = std::clamp<int64_t>(work.length / kRun, 1, workgroup_size);
  teams.size = static_cast<int>(std::bit_floor<uint64_t>(std::min(wanted, useful)));
  return teams;
}

ThreadCost cost_of(const TeamWork& work, const GpuTeams& teams, int workgroup_size) {
  constexpr int kLoadsInFlight = 4;
  constexpr int kInstructionsPerShuffle = 6;
  constexpr int kInstructionsPerMailing = 30;  // With two barriers.
  const int64_t rounds = rounds_of(work, teams);
  const int64_t neighbours = std::min<int64_t>(teams.chunk, workgroup_size / teams.size * teams.run);
  const int64_t waste =
      teams.is_adjacent ? 1 : ceil_div(std::min<int64_t>(kSector, work.outputs), neighbours);
  int64_t per_point = (rounds * teams.term_run * work.per_term * waste) + work.per_store;
  for (int distance = 1; distance < teams.size; distance *= 2) {
    const int spacing = teams.is_adjacent ? 1 : workgroup_size / teams.size;
    per_point += distance * spacing < kCoalesced ? kInstructionsPerShuffle : kInstructionsPerMailing;
  }
  const int64_t passes = passes_of(teams, workgroup_size);
  return {passes * teams.unrolled * teams.run * per_point, passes * (ceil_div(rounds, kLoadsInFlight) + 1)};
}

GpuSchedule one_pass(const TeamWork& work, GpuTeams teams, const GpuTarget& target, int workgroup_size) {
  teams.chunk = teams.points_at_a_time(workgroup_size);
  const int64_t workgroups = ceil_div(work.outputs, teams.chunk);
  return {teams, workgroup_size, workgroups, 1,
          seconds_for(target, workgroups, workgroup_size, cost_of(work, teams, workgroup_size))};
}

// The estimates know too little of memory to choose among teams, so a rule does, and the rest are for timing.
void add_one_pass_schedules(const TeamWork& work, const GpuTarget& target, int workgroup_size,
                            GpuSchedules& schedules) {
  constexpr int64_t kLightStore = 64;
  GpuTeams teams = teams_for(work, work.outputs, target.busy_threads(), workgroup_size);
  const bool streams =
      work.per_term == 0 && work.per_store < kLightStore && work.outputs >= 8 * target.busy_threads();
  if (streams) teams.unrolled = teams.run > 1 ? 2 : kRun;
  schedules.push_back(one_pass(work, teams, target, workgroup_size));
  const double least = schedules.back().seconds * 1.2;
  const auto add = [&](const GpuTeams& other) {
    schedules.push_back(one_pass(work, other, target, workgroup_size));
    schedules.back().seconds = std::max(schedules.back().seconds, least);
  };
  for (const int unrolled : {1, 2, 4}) {
    GpuTeams other = teams;
    other.unrolled = unrolled;
    if (streams && unrolled != teams.unrolled) add(other);
  }
  for (const int size : {teams.size / 4, teams.size * 4}) {
    GpuTeams other = teams;
    other.size = size;
    if (work.per_term != 0 && size >= 1 && size <= std::min<int64_t>(workgroup_size, work.length) &&
        work.length <= size * kLongestThreadSum)
      add(other);
  }
}

GpuSchedule schedule_scatter(const expr::Algebra& algebra, const expr::Nest& nest, const GpuTarget& target,
                             int workgroup_size) {
  constexpr int64_t kStepsPerOwner = 16;
  const TeamWork work(algebra, nest);
  const expr::VariableSet serial = nest.variables_of(Axis::Kind::Serial);
  const int64_t steps = nest.points(serial);
  GpuTeams teams = {.chunk = workgroup_size,
                    .steps_per_wave = std::clamp<int64_t>(kLongestWave / (work.length + 1), 1, steps)};
  const expr::Sum& address = algebra[nest.stores[0].indices[0]];
  int64_t stride = INT64_MAX;
  for (const expr::Term& term : address.terms) {
    if ((algebra[term.atom].variables & serial) != 0) stride = std::min(stride, std::abs(term.scale));
  }
  const int64_t owners =
      std::min({target.busy_threads() / std::max<int64_t>(work.outputs, 1),
                (address.max - address.min) / stride + 1, steps / kStepsPerOwner, int64_t{64}});
  if (nest.stores.size() == 1 && owners >= 2) {
    teams.owners = static_cast<int64_t>(std::bit_floor<uint64_t>(owners));
    teams.owner_stride = stride;
  }
  const int64_t workgroups = ceil_div(work.outputs * teams.owners, workgroup_size);
  return {teams, workgroup_size, workgroups, ceil_div(steps, teams.steps_per_wave),
          seconds_for(target, workgroups, workgroup_size,
                      {steps * cost_of(work, teams, workgroup_size).instructions})};
}

std::optional<GpuSchedule> schedule_series(std::span<const TeamWork> nests,
                                           const expr::Kernel::Series& series, int64_t rows_each,
                                           const GpuTarget& target, int workgroup_size) {
  constexpr int kInstructionsPerBarrier = 20;
  GpuSeries layout;
  ThreadCost total;
  int64_t iterations = 1;
  for (const TeamWork& work : nests) {
    const int64_t chunk = work.outputs / series.rows * rows_each;
    GpuTeams& teams = layout.nests.emplace_back(teams_for(work, chunk, workgroup_size, workgroup_size));
    teams.chunk = chunk;
    const ThreadCost cost = cost_of(work, teams, workgroup_size);
    total.instructions += series.steps * (cost.instructions + kInstructionsPerBarrier);
    total.waits += series.steps * cost.waits;
    iterations += (passes_of(teams, workgroup_size) * (rounds_of(work, teams) + 2)) + 1;
  }
  if (iterations > kMostIterations) return std::nullopt;
  layout.steps_per_wave = std::clamp<int64_t>(kLongestWave / iterations, 1, series.steps);
  const int64_t workgroups = ceil_div(series.rows, rows_each);
  const int64_t waves = ceil_div(series.steps, layout.steps_per_wave);
  return GpuSchedule{std::move(layout), workgroup_size, workgroups, waves,
                     seconds_for(target, workgroups, workgroup_size, total)};
}

}  // namespace

TeamWork::TeamWork(const expr::Algebra& algebra, const expr::Nest& nest) {
  const expr::VariableSet parallel = nest.variables_of(Axis::Kind::Parallel);
  const expr::VariableSet reduced = nest.variables_of(Axis::Kind::Reduced);
  const std::vector<expr::Expr> terms = nest.walk_reductions(algebra);
  const std::vector<expr::Expr> stores = nest.walk_stores(algebra);
  outputs = nest.points(parallel);
  length = nest.points(reduced);
  per_store = instructions_in(algebra, stores);
  if (nest.reductions.empty()) {
    has_runs = has_runs_along(algebra, nest, stores, parallel);
    return;
  }
  per_term = instructions_in(algebra, terms);
  // Teams fetch an operand of a contraction again for each use, from a cache that all the cores share.
  constexpr int64_t kInstructionsPerRefetch = 10;
  const std::optional<expr::Factors> factors = factors_of(algebra, nest);
  if (factors && factors->left_only != 0 && factors->right_only != 0) per_term += kInstructionsPerRefetch;
  is_adjacent = runs_along(algebra, terms, reduced);
  has_runs = has_runs_along(algebra, nest, terms, is_adjacent ? reduced : parallel);
}

void add_team_schedules(const expr::Algebra& algebra, const expr::Nest& nest, const GpuTarget& target,
                        int workgroup_size, GpuSchedules& schedules) {
  if (nest.points(nest.variables_of(Axis::Kind::Serial)) > 1) {
    schedules.push_back(schedule_scatter(algebra, nest, target, workgroup_size));
  } else {
    add_one_pass_schedules(TeamWork(algebra, nest), target, workgroup_size, schedules);
  }
}

void add_series_schedules(std::span<const TeamWork> nests, const expr::Kernel::Series& series,
                          const GpuTarget& target, int workgroup_size, GpuSchedules& schedules) {
  if (nests.size() == 1 && series.steps == 1)
    return add_one_pass_schedules(nests[0], target, workgroup_size, schedules);
  const int64_t widest = std::ranges::max(nests, {}, &TeamWork::outputs).outputs / series.rows;
  const int64_t narrowest = std::ranges::min(nests, {}, &TeamWork::outputs).outputs / series.rows;
  // More rows gain nothing once the narrowest nest fills the workgroup, and a long pass leaves the cache.
  constexpr int64_t kLongestChunk = 1 << 16;
  for (int64_t rows = 1; rows == 1 || (rows < 2 * series.rows && rows * narrowest <= kRun * workgroup_size &&
                                       rows * widest <= kLongestChunk);
       rows *= 2) {
    if (auto schedule = schedule_series(nests, series, std::min(rows, series.rows), target, workgroup_size))
      schedules.push_back(std::move(*schedule));
  }
}

}  // namespace toposc::kernels
