#include "onnx/node.h"

namespace toposc::onnx {
namespace {

Term convert_gather(Node& node) {
  const int64_t axis = node.integer("axis", 0);
  const std::optional<double> index = node[1].rank() == 0 ? literal_number(node[1]) : std::nullopt;
  // A slice is a view, and its gradient needs no scatter.
  if (index) return pick(node[0], axis, node.known_scalar(1).cast(DType::I64).as_integer());
  return op("gather", {node[0], node[1]}, {{"axis", axis}});
}

Term convert_gather_elements(Node& node) {
  Term x = node[0];
  const int axis = x.axis(node.integer("axis", 0));
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) x = slice(x, other, 0, node[1].size(other));
  }
  return op("take_along_axis", {x, node[1]}, {{"axis", axis}});
}

std::string scatter_reduction(Node& node) {
  const Strings ours{"none", "sum", "prod", "max", "min"};
  return ours[node.choice("reduction", {"none", "add", "mul", "max", "min"})];
}

Term convert_scatter_elements(Node& node) {
  return op("scatter", {node[0], node[1], node[2]},
            {{"axis", node.integer("axis", 0)}, {"reduce", scatter_reduction(node)}});
}

// An index out of range is no error here: it gives a row that is all off.
Term convert_one_hot(Node& node) {
  const int64_t depth = checked_size(node.known_scalar(1).cast(DType::I64).as_integer(), "a depth");
  const int64_t axis = node.integer("axis", -1);
  Term indices = insert_axis(cast(node[0], DType::I64), axis);
  if (node.opset >= 11) indices = where(op("less", {indices, 0}), indices + depth, indices);
  const Term classes = along(arange(node.draft, depth), indices.axis(axis), indices.rank());
  return where(op("equal", {indices, classes}), pick(node[2], 0, 1), pick(node[2], 0, 0));
}

Term convert_top_k(Node& node) {
  node.ignore("sorted");
  const int64_t k = node.has("k") ? node.get<int64_t>("k") : node.known_scalar(1).as_integer();
  const int64_t axis = node.integer("axis", -1);
  const Term indices =
      op("topk_indices", {node[0]}, {{"k", k}, {"axis", axis}, {"largest", node.flag("largest", true)}});
  node.give(1, indices);
  return op("take_along_axis", {node[0], indices}, {{"axis", axis}});
}

Ints nonzero_places(const Tensor& tensor) {
  Ints places;
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    if (tensor.at(i).as_real() != 0) places.push_back(i);
  }
  return places;
}

Term convert_compress(Node& node) {
  const Term x = node.has("axis") ? node[0] : reshape(node[0], {node[0].count()});
  return op("gather", {x, integer_list(node.draft, nonzero_places(node.known(1)))},
            {{"axis", node.integer("axis", 0)}});
}

Term convert_non_zero(Node& node) {
  const Ints places = nonzero_places(node.known(0));
  const Shape& shape = node[0].shape();
  const Ints strides = row_major_strides(shape);
  Ints coordinates;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const int64_t place : places) coordinates.push_back(place / strides[axis] % shape[axis]);
  }
  return reshape(integer_list(node.draft, coordinates), {std::ssize(shape), std::ssize(places)});
}

Term convert_reverse_sequence(Node& node) {
  const Term x = node[0];
  const int time = x.axis(node.integer("time_axis", 0));
  const Term lengths = along(node[1], x.axis(node.integer("batch_axis", 1)), x.rank());
  const Term steps = along(arange(node.draft, x.size(time)), time, x.rank());
  const Term sources = where(op("less", {steps, lengths}), lengths - steps - 1, steps);
  return op("take_along_axis", {x, broadcast_to(sources, x.shape())}, {{"axis", time}});
}

Term convert_tensor_scatter(Node& node) {
  const Term cache = node[0];
  const Term update = node[1];
  const int axis = cache.axis(node.integer("axis", -2));
  Term places = along(arange(node.draft, update.size(axis)), axis, cache.rank());
  if (node.optional(2)) places = places + along(node[2], 0, cache.rank());
  if (node.choice("mode", {"linear", "circular"}) == 1) places = op("remainder", {places, cache.size(axis)});
  return op("scatter", {cache, broadcast_to(places, update.shape()), update}, {{"axis", axis}});
}

}  // namespace

Converters index_converters() {
  return {
      {"Compress", convert_compress},
      {"Gather", convert_gather},
      {"GatherElements", convert_gather_elements},
      {"GatherND",
       [](Node& n) { return op("gather_nd", {n[0], n[1]}, {{"batch_dims", n.integer("batch_dims", 0)}}); }},
      {"NonZero", convert_non_zero},
      {"OneHot", convert_one_hot},
      {"ReverseSequence", convert_reverse_sequence},
      {"Scatter", convert_scatter_elements},
      {"ScatterElements", convert_scatter_elements},
      {"ScatterND",
       [](Node& n) { return op("scatter_nd", {n[0], n[1], n[2]}, {{"reduce", scatter_reduction(n)}}); }},
      {"TensorScatter", convert_tensor_scatter},
      {"TopK", convert_top_k},
  };
}

}  // namespace toposc::onnx
