// Depth-first search over settled placements. A dead end goes straight back to the last choice that touched
// its sections, and each restart begins with the sections and blocks that failed most.
#include "plan/pack_search.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <random>

#include "plan/pack_skyline.h"

namespace toposc::packing {
namespace {

constexpr int64_t kFailuresPerRestart = 100;
constexpr double kSectionMemory = 0.9;  // How much blame is kept at a restart.
constexpr double kBlockMemory = 0.95;
constexpr double kDistanceCost = 5;  // In failures for each section.
constexpr double kFlushBonus = 2.5;  // For each end of a block that meets a wall of its valley.

// 1, 1, 2, 1, 1, 2, 4, ...: Luby's restart lengths.
int64_t luby(unsigned index) {
  while (!std::has_single_bit(index + 1)) index -= std::bit_floor(index) - 1;
  return (index + 1) / 2;
}

class Search {
 public:
  Search(const Problem& problem, int64_t capacity, int64_t work_limit)
      : problem_(problem),
        capacity_(capacity),
        work_limit_(work_limit),
        skyline_(problem, capacity),
        section_blame_(problem.load.size()),
        block_blame_(problem.blocks.size()),
        priority_(problem.blocks.size()) {}

  std::optional<Placement> run() {
    for (unsigned restart = 1; skyline_.work() < work_limit_; ++restart) {
      prioritise(restart);
      const Outcome outcome = descend(kFailuresPerRestart * luby(restart));
      if (outcome == Outcome::Found) return skyline_.placement();
      if (outcome == Outcome::Impossible) break;
      skyline_.undo(0);
      choices_.clear();
    }
    return std::nullopt;
  }

 private:
  enum class Outcome : uint8_t { Found, Impossible, GaveUp };

  struct Choice {
    int section = 0;
    int block = 0;
    size_t mark = 0;
    bool lifted = false;
    SectionRange blamed;  // The block's own sections, and those of the conflicts that it had a part in.
    SectionRange touched;
  };

  // Long blocks go first, with a say for size that differs between restarts. Only basic arithmetic and the
  // engine's raw output are used, which are the same with every standard library.
  void prioritise(unsigned restart) {
    for (size_t i = 0; i < priority_.size(); ++i) {
      const Block& block = problem_.blocks[i];
      const double share = static_cast<double>(block.bytes) / static_cast<double>(capacity_);
      const std::array<double, 3> size_factors = {1 + share, share, std::sqrt(std::sqrt(share))};
      const double noise = restart > size_factors.size() ? static_cast<double>(random_() % 1024) / 1600 : 0;
      priority_[i] =
          block.length() * size_factors[restart % size_factors.size()] * (1 + block_blame_[i]) * (1 + noise);
      block_blame_[i] *= kBlockMemory;
    }
    for (double& blame : section_blame_) blame *= kSectionMemory;
  }

  // The valley and section to fill next: one that is troublesome, or tight, and near the last. Staying near
  // keeps related choices together, so that going back to one undoes little else.
  std::pair<SectionRange, int> choose_section(const std::vector<SectionRange>& valleys) const {
    std::pair<SectionRange, int> best;
    double most_urgent = -HUGE_VAL;
    const double per_byte = 1 / static_cast<double>(capacity_);
    for (const SectionRange valley : valleys) {
      for (int i = valley.begin; i < valley.end; ++i) {
        const int distance = choices_.empty() ? 0 : std::abs(i - choices_.back().section);
        const double urgency =
            section_blame_[i] - static_cast<double>(skyline_.slack(i)) * per_byte - kDistanceCost * distance;
        if (urgency <= most_urgent) continue;
        most_urgent = urgency;
        best = {valley, i};
      }
    }
    return best;
  }

  int choose_block(SectionRange valley, int section) const {
    std::pair<double, int> best(-1, 0);
    for (const int i : skyline_.blocks_in(section)) {
      if (skyline_.lowest(i) != skyline_.floor(section)) continue;
      double score = skyline_.supported(i) ? priority_[i] : 0;
      if (problem_.blocks[i].begin == valley.begin) score *= kFlushBonus;
      if (problem_.blocks[i].end == valley.end) score *= kFlushBonus;
      if (score > best.first) best = {score, i};
    }
    return best.second;
  }

  std::optional<SectionRange> apply_last_choice() {
    Choice& choice = choices_.back();
    const Skyline::Effect effect = choice.lifted ? skyline_.lift(choice.block) : skyline_.place(choice.block);
    choice.touched = effect.touched;
    if (effect.conflict && effect.conflict->end == effect.conflict->begin + 1) {
      ++section_blame_[effect.conflict->begin];
    }
    return effect.conflict;
  }

  // Undoes choices up to the last that bears on the conflict and has an alternative, and switches that one.
  bool backjump(SectionRange conflict) {
    for (; !choices_.empty(); choices_.pop_back()) {
      Choice& choice = choices_.back();
      skyline_.undo(choice.mark);
      if (!choice.touched.meets(conflict)) continue;
      conflict.widen(choice.blamed);
      if (choice.lifted) continue;
      choice.lifted = true;
      choice.blamed = conflict;
      return true;
    }
    return false;
  }

  void blame_waiting_blocks(int section) {
    for (const int block : skyline_.blocks_in(section)) {
      if (skyline_.lowest(block) != Skyline::kDone) ++block_blame_[block];
    }
  }

  Outcome descend(int64_t failures_left) {
    while (skyline_.work() < work_limit_) {
      const std::vector<SectionRange>& valleys = skyline_.valleys();
      if (valleys.empty()) return Outcome::Found;
      const auto [valley, section] = choose_section(valleys);
      const int block = choose_block(valley, section);
      const SectionRange own{problem_.blocks[block].begin, problem_.blocks[block].end};
      choices_.push_back({section, block, skyline_.mark(), !skyline_.supported(block), own});
      while (const std::optional<SectionRange> conflict = apply_last_choice()) {
        if (--failures_left < 0) {
          blame_waiting_blocks(conflict->begin);
          return Outcome::GaveUp;
        }
        if (!backjump(*conflict)) return Outcome::Impossible;
      }
    }
    return Outcome::GaveUp;
  }

  const Problem& problem_;
  int64_t capacity_;
  int64_t work_limit_;
  Skyline skyline_;
  std::vector<Choice> choices_;
  std::vector<double> section_blame_;
  std::vector<double> block_blame_;
  std::vector<double> priority_;
  std::minstd_rand random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): a plan must be the same on every run.
};

}  // namespace

std::optional<Placement> search(const Problem& problem, int64_t capacity, int64_t work_limit) {
  // One descent visits every section of every block, and scans the skyline for each block. The first of
  // these also sets the memory that a search takes.
  constexpr int64_t kLargestArea = int64_t{1} << 22;
  int64_t area = 0;
  for (const Block& block : problem.blocks) area += block.length();
  if (area > kLargestArea || 4 * area + std::ssize(problem.blocks) * problem.sections() > work_limit) {
    return std::nullopt;
  }
  return Search(problem, capacity, work_limit).run();
}

}  // namespace toposc::packing
