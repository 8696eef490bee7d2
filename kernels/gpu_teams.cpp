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
    const Number thread = writer_.number(builder_.thread());
    if (teams.is_adjacent) {
      std::tie(team_, member_) = writer_.divide(thread, teams.size);
    } else {
      std::tie(member_, team_) = writer_.divide(thread, team_count_);
    }
  }

  void write() {
    if (writer_.extent(kStep) > 1) {
      write_scatter();
      return;
    }
    const int block = team_count_ * teams_.points;
    std::vector<GpuWriter::Pending> pending;
    for (int i = 0; i < teams_.points; ++i) {
      const Number is_real =
          writer_.move(kPoint, (work_.workgroup * block) + team_ + (i * team_count_), block);
      pending.push_back(writer_.evaluate_stores(reduce(), is_real & equal(member_, 0)));
    }
    for (const GpuWriter::Pending& stores : pending) writer_.commit(stores);
  }

 private:
  enum FlatAxis : uint8_t { kPoint, kTerm, kStep };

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
        builder_.when(owns_step(owner).value(),
                      [&] { writer_.commit(writer_.evaluate_stores(reduce(), writer_.truth())); });
      });
    });
  }

  Number owns_step(Number owner) {
    if (teams_.owners == 1) return writer_.truth();
    const Number address = writer_.number(writer_.emitter().emit(writer_.nest().stores[0].indices[0]));
    return equal(writer_.divide(writer_.divide(address, teams_.owner_stride).first, teams_.owners).second,
                 owner);
  }

  // Each member folds its share of the terms, and then the team combines in a butterfly, whose order of
  // operations is the same whatever the device's subgroup size.
  std::vector<loop::Value> reduce() {
    const std::vector<expr::Reduction>& reductions = writer_.nest().reductions;
    if (reductions.empty()) return {};
    std::vector<int> totals;
    for (const expr::Reduction& reduction : reductions) {
      const DType dtype = writer_.dtype_of(reduction.body);
      totals.push_back(builder_.add_variable({dtype}));
      builder_.set(totals.back(), builder_.constant(identity_of(reduction.op, dtype)));
    }
    builder_.repeat(ceil_div(writer_.extent(kTerm), teams_.size), [&](loop::Value round) {
      accumulate(totals, writer_.move(kTerm, (writer_.number(round) * teams_.size) + member_, teams_.size));
    });
    std::vector<loop::Value> results;
    const int spacing = teams_.is_adjacent ? 1 : team_count_;
    for (size_t i = 0; i < totals.size(); ++i) {
      loop::Value total = builder_.get(totals[i]);
      for (int distance = 1; distance < teams_.size; distance *= 2) {
        total = builder_.apply(reductions[i].op, {total, builder_.exchange(total, distance * spacing)});
      }
      results.push_back(total);
    }
    return results;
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
    const std::vector<loop::Value> values = emitter.emit(terms);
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
