// Maps, reductions and scatters: a team of threads for each parallel point.
#include "kernels/gpu_writer.h"

#include "base/shape.h"

namespace toposc::kernels {
namespace {

using expr::Axis;
using math::Number;

class TeamWriter {
 public:
  TeamWriter(const GpuWork& work, const GpuTeams& teams)
      : work_(work),
        teams_(teams),
        builder_(work.builder),
        writer_(builder_, work.algebra, work.nest,
                {work.nest.variables_of(Axis::Kind::Parallel), work.nest.variables_of(Axis::Kind::Reduced),
                 work.nest.variables_of(Axis::Kind::Serial)}),
        team_count_(work.workgroup_size / teams.size) {
    if (work.step) writer_.emitter().bind(work.step->first, work.step->second, 1);
    const Number thread = writer_.number(builder_.thread());
    if (teams.is_adjacent) {
      std::tie(team_, member_) = writer_.divide(thread, teams.size);
    } else {
      std::tie(member_, team_) = writer_.divide(thread, team_count_);
    }
  }

  void write() {
    if (writer_.extent(kStep) > 1) return write_scatter();
    builder_.repeat(
        ceil_div(teams_.chunk, teams_.points_at_a_time(work_.workgroup_size)), [&](loop::Value pass) {
          std::vector<GpuWriter::Pending> pending;
          for (int i = 0; i < teams_.unrolled; ++i)
            evaluate_run((((writer_.number(pass) * teams_.unrolled) + i) * team_count_) + team_, pending);
          writer_.commit(pending);
        });
  }

 private:
  enum FlatAxis : uint8_t { kPoint, kTerm, kStep };

  // `run` counts from the start of the workgroup's chunk.
  void evaluate_run(Number run, std::vector<GpuWriter::Pending>& pending) {
    const int64_t runs = teams_.chunk / teams_.run;
    const Number last = writer_.index(runs - 1);
    const bool is_exact = teams_.chunk % teams_.points_at_a_time(work_.workgroup_size) == 0;
    const Number stores = equal(member_, 0) & (is_exact ? writer_.truth() : run <= last);
    const Number number = (work_.workgroup * writer_.index(runs)) + (is_exact ? run : at_most(run, last));
    const auto move_to = [&](int offset) {
      return writer_.move(kPoint, number, {teams_.run, offset}, teams_.chunk);
    };
    const std::vector<std::vector<loop::Value>> results = reduce(move_to);
    for (int offset = 0; offset < teams_.run; ++offset)
      pending.push_back(writer_.evaluate_stores(results[offset], move_to(offset) & stores));
  }

  void write_scatter() {
    const std::pair<Number, Number> place =
        writer_.divide((work_.workgroup * team_count_) + team_, writer_.extent(kPoint));
    const Number owner = place.first;
    writer_.move(kPoint, place.second);
    const Number first = work_.wave * writer_.index(teams_.steps_per_wave);
    const Number end =
        at_most(first + writer_.index(teams_.steps_per_wave), writer_.index(writer_.extent(kStep)));
    builder_.when((owner < writer_.index(teams_.owners)).value(), [&] {
      builder_.repeat(first.value(), end.value(), [&](loop::Value step) {
        writer_.move(kStep, writer_.number(step));
        builder_.when(owns_step(owner).value(), [&] {
          writer_.commit(
              std::array{writer_.evaluate_stores(reduce([](int /*offset*/) {})[0], writer_.truth())});
        });
      });
    });
  }

  Number owns_step(Number owner) {
    if (teams_.owners == 1) return writer_.truth();
    const Number address = writer_.emit(writer_.nest().stores[0].indices[0]);
    return equal(writer_.divide(writer_.divide(address, teams_.owner_stride).first, teams_.owners).second,
                 owner);
  }

  // For each point of a run. Each member folds its share of the terms, and then the team combines them.
  std::vector<std::vector<loop::Value>> reduce(const std::function<void(int offset)>& move_to) {
    const std::vector<expr::Reduction>& reductions = writer_.nest().reductions;
    std::vector<std::vector<loop::Value>> results(teams_.run);
    if (reductions.empty()) return results;
    std::vector<std::vector<int>> totals(teams_.run);
    for (std::vector<int>& own : totals) {
      for (const expr::Reduction& reduction : reductions) {
        const DType dtype = writer_.dtype_of(reduction.body);
        own.push_back(builder_.add_variable({dtype}));
        builder_.set(own.back(), builder_.constant(identity_of(reduction.op, dtype)));
      }
    }
    const int block = teams_.size * teams_.term_run;
    builder_.repeat(ceil_div(writer_.extent(kTerm), block), [&](loop::Value round) {
      const Number terms = (writer_.number(round) * teams_.size) + member_;
      for (int offset = 0; offset < teams_.run; ++offset) {
        move_to(offset);
        for (int term = 0; term < teams_.term_run; ++term)
          accumulate(totals[offset], writer_.move(kTerm, terms, {teams_.term_run, term}, block));
      }
    });
    for (int offset = 0; offset < teams_.run; ++offset) {
      for (size_t i = 0; i < reductions.size(); ++i)
        results[offset].push_back(across_team(reductions[i].op, builder_.get(totals[offset][i])));
    }
    return results;
  }

  // A butterfly, whose order of operations is the same whatever the device's subgroup size.
  loop::Value across_team(ScalarOp op, loop::Value total) {
    const int spacing = teams_.is_adjacent ? 1 : team_count_;
    for (int distance = 1; distance < teams_.size; distance *= 2)
      total = builder_.apply(op, {total, builder_.exchange(total, distance * spacing)});
    return total;
  }

  void accumulate(const std::vector<int>& totals, Number is_real) {
    ExprEmitter& emitter = writer_.emitter();
    const std::vector<expr::Reduction>& reductions = writer_.nest().reductions;
    std::vector<expr::Expr> terms;
    std::vector<size_t> starts = {0};
    for (const expr::Reduction& reduction : reductions) {
      for (const expr::Expr term : emitter.terms_of(reduction)) terms.push_back(term);
      starts.push_back(terms.size());
    }
    const std::vector<loop::Value> values = writer_.emit(terms);
    for (size_t i = 0; i < totals.size(); ++i) {
      const loop::Value before = builder_.get(totals[i]);
      const loop::Value after = emitter.accumulate(
          reductions[i], before, std::span(values).subspan(starts[i], starts[i + 1] - starts[i]));
      builder_.set(totals[i], builder_.select(is_real.value(), after, before));
    }
  }

  const GpuWork& work_;
  const GpuTeams& teams_;
  loop::Builder& builder_;
  GpuWriter writer_;
  int team_count_;  // In a workgroup.
  Number team_ = 0;
  Number member_ = 0;
};

}  // namespace

void write_teams(const GpuWork& work, const GpuTeams& teams) { TeamWriter(work, teams).write(); }

}  // namespace toposc::kernels
