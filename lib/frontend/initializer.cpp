#include "frontend/initializer.h"

#include <cmath>

#include "frontend/keys.h"
#include "frontend/literal.h"
#include "frontend/random.h"

namespace toposc::frontend {
namespace {

using Draw = std::function<double(Random&)>;
using Settings = std::map<std::string, double>;

struct Fans {
  double in = 1;
  double out = 1;
};

struct InitializerKind {
  std::string_view name;
  Settings defaults;
  Draw (*make)(const Settings& settings, const Shape& shape);
};

// A weight is [out, in, window...].
Fans fans_of(const Shape& shape) {
  if (shape.size() < 2) fail("this initialiser needs two or more axes, found the shape ", to_string(shape));
  const auto window = static_cast<double>(element_count({shape.begin() + 2, shape.end()}));
  return {static_cast<double>(shape[1]) * window, static_cast<double>(shape[0]) * window};
}

Draw uniform_between(double low, double high) {
  if (low > high) fail("expected 'low' to be at most 'high', found ", low, " and ", high);
  return [=](Random& random) { return low + ((high - low) * random.uniform()); };
}

Draw uniform_with(double deviation) {
  return uniform_between(-std::sqrt(3) * deviation, std::sqrt(3) * deviation);
}

Draw normal_with(double deviation, double mean = 0) {
  if (deviation < 0) fail("expected a deviation from 0 up, found ", deviation);
  return [=](Random& random) { return mean + (deviation * random.normal()); };
}

double kaiming_deviation(const Settings& settings, const Shape& shape) {
  const double slope = settings.at("a");
  return std::sqrt(2 / (1 + (slope * slope)) / fans_of(shape).in);
}

double xavier_deviation(const Settings& settings, const Shape& shape) {
  const Fans fans = fans_of(shape);
  return std::abs(settings.at("gain")) * std::sqrt(2 / (fans.in + fans.out));
}

Draw truncated_normal(const Settings& settings, const Shape& /*shape*/) {
  const double low = settings.at("low");
  const double high = settings.at("high");
  const auto below = [&](double x) {
    return std::erfc((settings.at("mean") - x) / settings.at("std") / std::numbers::sqrt2) / 2;
  };
  const bool is_likely = below(high) - below(low) >= 0.01;
  if (!is_likely) fail("expected 'low' and 'high' to enclose 1% or more of the distribution");
  return [=, normal = normal_with(settings.at("std"), settings.at("mean"))](Random& random) {
    double x = normal(random);
    while (x < low || x > high) x = normal(random);
    return x;
  };
}

const std::vector<InitializerKind>& initializer_kinds() {
  using S = const Settings&;
  static const std::vector<InitializerKind> kKinds = {
      {"uniform",
       {{"low", 0}, {"high", 1}},
       [](S s, const Shape&) { return uniform_between(s.at("low"), s.at("high")); }},
      {"normal",
       {{"mean", 0}, {"std", 1}},
       [](S s, const Shape&) { return normal_with(s.at("std"), s.at("mean")); }},
      {"trunc_normal", {{"mean", 0}, {"std", 1}, {"low", -2}, {"high", 2}}, truncated_normal},
      {"kaiming_uniform",
       {{"a", 0}},
       [](S s, const Shape& shape) { return uniform_with(kaiming_deviation(s, shape)); }},
      {"kaiming_normal",
       {{"a", 0}},
       [](S s, const Shape& shape) { return normal_with(kaiming_deviation(s, shape)); }},
      {"xavier_uniform",
       {{"gain", 1}},
       [](S s, const Shape& shape) { return uniform_with(xavier_deviation(s, shape)); }},
      {"xavier_normal", {{"gain", 1}}, [](S s, const Shape& shape) {
         return normal_with(xavier_deviation(s, shape));
       }}};
  return kKinds;
}

Draw read_draw(const JsonDocument& document, const Json& json, const Shape& shape) {
  const bool has_settings = json.as<Json::Object>() != nullptr;
  const Json& name = has_settings ? document.member(json, "kind") : json;
  const InitializerKind& kind =
      initializer_kinds()[read_choice(document, name, initializer_names(), "initialiser")];
  Settings settings = kind.defaults;
  std::vector<std::string> keys = {"kind"};
  for (auto& [key, value] : settings) {
    keys.push_back(key);
    if (const Json* given = json.find(key)) value = document.real(*given);
  }
  if (has_settings) check_keys(document, json, keys, kind.name);
  return kind.make(settings, shape);
}

}  // namespace

Initializer read_value(const Sizes& sizes, const Json& json, const Type& type) {
  if (json.as<Json::List>() != nullptr)
    return [tensor = read_tensor(sizes, json, type)](uint64_t) { return tensor; };
  return [type, fill = read_scalar(sizes, json, type.dtype)](uint64_t) {
    return Tensor::filled(type.shape, fill);
  };
}

Initializer read_initializer(const Sizes& sizes, const Json& json, const Type& type,
                             const std::string& name) {
  if (as_number(sizes.document(), json)) return read_value(sizes, json, type);
  if (json.as<Json::List>() != nullptr)
    sizes.document().expected("a number or an initialiser (lists go in \"value\")", json);
  const Draw draw = read_draw(sizes.document(), json, type.shape);
  if (!is_float(type.dtype)) fail("a random initialiser needs a float dtype, found ", type.dtype);
  return [=](uint64_t seed) {
    Random random(seed, name);
    Tensor tensor(type);
    for (int64_t i = 0, count = tensor.count(); i < count; ++i)
      tensor.set(i, Scalar::real(type.dtype, draw(random)));
    return tensor;
  };
}

std::vector<std::string_view> initializer_names() {
  std::vector<std::string_view> names;
  for (const InitializerKind& kind : initializer_kinds()) names.push_back(kind.name);
  return names;
}

}  // namespace toposc::frontend
