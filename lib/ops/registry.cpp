#include "ops/registry.h"

#include <algorithm>

#include "ops/family.h"

namespace toposc::lang {

const std::vector<OpFamily>& op_families() {
  static const std::vector<OpFamily> kFamilies = [] {
    std::vector<OpFamily> families;
    for (const auto family :
         {arithmetic_ops,  logic_ops,   elementary_ops, activation_ops,    reduction_ops, sorting_ops,
          creation_ops,    shape_ops,   slicing_ops,    indexing_ops,      product_ops,   fourier_ops,
          convolution_ops, pooling_ops, resampling_ops, normalization_ops, attention_ops, recurrent_ops,
          loss_ops,        random_ops,  derivative_ops}) {
      families.push_back(family());
    }
    return families;
  }();
  return kFamilies;
}

const std::vector<const Op*>& all_ops() {
  static const std::vector<const Op*> kOps = [] {
    std::vector<const Op*> ops;
    for (const OpFamily& family : op_families()) {
      for (const Op& op : family.ops) ops.push_back(&op);
    }
    std::ranges::sort(ops, {}, &Op::name);
    return ops;
  }();
  return kOps;
}

const Op* find_op(std::string_view name) {
  const auto found = std::ranges::lower_bound(all_ops(), name, {}, &Op::name);
  return found != all_ops().end() && (*found)->name == name ? *found : nullptr;
}

Value call(Builder& builder, std::string_view op, const std::vector<Operand>& operands,
           Attributes attributes) {
  const Op* record = find_op(op);
  if (record == nullptr) fail("there is no op '", op, "'");
  return builder.call(*record, operands, std::move(attributes));
}

}  // namespace toposc::lang
