#include "io/json.h"

#include <algorithm>
#include <cmath>

#include "report/format.h"
#include "report/render.h"

namespace toposc::report {
namespace {

std::string json_index(int index) { return index == kNone ? "null" : std::to_string(index); }
std::string json_milliseconds(double seconds) { return json_real(std::round(seconds * 1e9) / 1e6); }

// A JSON object on one line, in the order of its keys.
class Fields {
 public:
  Fields& raw(std::string_view key, const std::string& value) {
    text_ += text_.empty() ? "" : ", ";
    text_ += json_string(key) + ": " + value;
    return *this;
  }
  Fields& string(std::string_view key, std::string_view value) { return raw(key, json_string(value)); }
  Fields& integer(std::string_view key, int64_t value) { return raw(key, std::to_string(value)); }
  Fields& flag(std::string_view key, bool value) { return raw(key, value ? "true" : "false"); }
  Fields& index(std::string_view key, int value) { return raw(key, json_index(value)); }
  Fields& milliseconds(std::string_view key, double seconds) { return raw(key, json_milliseconds(seconds)); }
  std::string str() const { return "{" + text_ + "}"; }

 private:
  std::string text_;
};

template <typename Range, typename Format>
std::vector<std::string> each(const Range& items, Format format) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const auto& item : items) texts.push_back(format(item));
  return texts;
}

std::string inline_list(const std::vector<std::string>& items) { return "[" + join(items) + "]"; }

// An item a line, so that two reports compare well as text.
std::string tall_list(const std::vector<std::string>& items) {
  return items.empty() ? "[]" : "[\n    " + join(items, ",\n    ") + "\n  ]";
}

std::string options_json(const Report& report) {
  Fields dims;
  for (const auto& [name, size] : report.dims) dims.raw(name, size);
  Fields settings;
  for (const auto& [name, value] : report.settings) settings.string(name, value);
  return Fields()
      .flag("train", report.training)
      .string("device", report.device)
      .string("target", report.target)
      .integer("threads", report.threads)
      .raw("dims", dims.str())
      .raw("settings", settings.str())
      .str();
}

std::string memory_json(const Report& report) {
  Fields memory;
  memory.integer("total_bytes", report.total_bytes);
  for (int space = 0; space < kSpaceCount; ++space) {
    memory.integer(cat(kSpaceNames[space], "_bytes"), report.space_bytes[space]);
  }
  return memory.integer("lower_bound_bytes", report.lower_bound_bytes)
      .integer("unplanned_bytes", report.unplanned_bytes)
      .str();
}

std::string budget_json(const Report& report) {
  if (report.budget_bytes == 0) return "null";
  return Fields()
      .integer("bytes", report.budget_bytes)
      .flag("fits", report.total_bytes <= report.budget_bytes)
      .milliseconds("unconstrained_ms", report.unconstrained_seconds)
      .raw("concessions", inline_list(each(report.concessions, json_string)))
      .str();
}

std::string step_json(const Report& report, const Step& step) {
  const auto label = [&](const Step::Value& value) { return json_string(report.nodes[value.node].label); };
  const auto describe_value = [&](const Step::Value& value) {
    return Fields()
        .string("op", report.nodes[value.node].op)
        .string("type", type_of(report, value))
        .index("tensor", value.block)
        .string("fate", fate_of(report, step, value))
        .str();
  };
  const auto describe_input = [&](const Step::Input& input) {
    return Fields()
        .string("name", report.nodes[input.node].label)
        .integer("tensor", input.block)
        .index("step", input.producer)
        .str();
  };
  Fields fields;
  fields.raw("nodes", inline_list(each(step.values, label)))
      .integer("live_bytes", step.live_bytes)
      .string("name", report.label_of(step))
      .raw("values", inline_list(each(step.values, describe_value)))
      .raw("inputs", inline_list(each(step.inputs, describe_input)))
      .flag("recomputed", step.recomputed)
      .integer("repeats", step.repeats)
      .integer("flops", step.flops)
      .integer("bytes_moved", step.bytes_moved)
      .milliseconds("estimated_ms", step.estimated_seconds);
  if (step.measured_seconds) fields.milliseconds("measured_ms", *step.measured_seconds);
  return fields.str();
}

std::string block_json(const Report& report, int index, int copy) {
  const Block& block = report.blocks[index];
  const Node& node = report.nodes[block.node];
  Fields fields;
  fields.string("name", node.label)
      .integer("offset", block.offset + copy * block.copy_stride)
      .integer("bytes", block.bytes);
  if (block.space == Space::Arena) {
    fields.integer("first", block.first)
        .integer("last", block.last)
        .string("kind", kKindNames[static_cast<size_t>(block.kind)])
        .integer("copy", copy);
  } else {
    fields.string("kind", kSpaceNames[static_cast<size_t>(block.space)]);
  }
  return fields.integer("tensor", index)
      .string("type", cat(block.type))
      .string("source", node.source)
      .string("excerpt", node.excerpt)
      .str();
}

std::string blocks_json(const Report& report, bool in_arena) {
  std::vector<std::string> items;
  for (int index = 0; index < std::ssize(report.blocks); ++index) {
    const Block& block = report.blocks[index];
    if ((block.space == Space::Arena) != in_arena) continue;
    for (int copy = 0; copy < block.copies; ++copy) items.push_back(block_json(report, index, copy));
  }
  return tall_list(items);
}

std::string loop_json(const Loop& loop) {
  return Fields()
      .integer("first", loop.first)
      .integer("last", loop.last)
      .integer("count", loop.count)
      .integer("workers", loop.workers)
      .str();
}

std::string exchange_json(const Report& report, const Exchange& exchange) {
  return Fields()
      .string("name", report.nodes[report.blocks[exchange.buffer].node].label)
      .integer("tensor", exchange.buffer)
      .integer("bytes", exchange.type.bytes())
      .integer("start", exchange.start)
      .integer("due", exchange.due)
      .str();
}

std::string scope_json(const Scope& scope) {
  return Fields()
      .string("name", scope.name)
      .index("parent", scope.parent)
      .integer("resident_bytes", scope.resident_bytes)
      .integer("peak_bytes", scope.peak_bytes)
      .milliseconds("estimated_ms", scope.estimated_seconds)
      .str();
}

std::string point_json(const CurvePoint& point) {
  return Fields()
      .integer("total_bytes", point.total_bytes)
      .integer("arena_bytes", point.arena_bytes)
      .milliseconds("estimated_ms", point.estimated_seconds)
      .integer("budget_bytes", point.budget_bytes)
      .str();
}

}  // namespace

std::string json(const Report& report) {
  const auto describe_step = [&](const Step& step) { return step_json(report, step); };
  const auto describe_exchange = [&](const Exchange& exchange) { return exchange_json(report, exchange); };
  std::vector<std::string> lines;
  const auto add = [&](std::string_view key, const auto& value) {
    lines.push_back(cat(json_string(key), ": ", value));
  };
  add("toposc_report", kFormatVersion);
  add("name", json_string(report.name));
  add("options", options_json(report));
  add("memory", memory_json(report));
  add("peak_step", json_index(report.peak_step));
  add("estimated_ms", json_milliseconds(report.estimated_seconds));
  add("budget", budget_json(report));
  add("steps", tall_list(each(report.steps, describe_step)));
  add("loops", tall_list(each(report.loops, loop_json)));
  add("buckets", tall_list(each(report.exchanges, describe_exchange)));
  add("buffers", blocks_json(report, true));
  add("resident", blocks_json(report, false));
  add("scopes", tall_list(each(report.scopes, scope_json)));
  add("curve", tall_list(each(report.curve, point_json)));
  return "{\n  " + join(lines, ",\n  ") + "\n}\n";
}

std::string chrome_trace(const Report& report) {
  std::vector<std::string> events;
  int64_t now = 0;  // In nanoseconds, so that one step ends exactly where the next begins.
  const auto microseconds = [](int64_t nanoseconds) {
    return json_real(static_cast<double>(nanoseconds) / 1e3);
  };
  const auto event = [&](std::string_view phase, std::string_view name) {
    return Fields()
        .string("ph", phase)
        .string("name", name)
        .integer("pid", 1)
        .integer("tid", 1)
        .raw("ts", microseconds(now));
  };
  for (const Step& step : report.steps) {
    const int64_t duration = std::llround(1e9 * step.measured_seconds.value_or(step.estimated_seconds));
    events.push_back(
        event("C", "arena").raw("args", Fields().integer("live_bytes", step.live_bytes).str()).str());
    events.push_back(event("X", report.label_of(step))
                         .raw("dur", microseconds(duration))
                         .raw("args", step_json(report, step))
                         .str());
    now += duration;
  }
  return "{\n  \"traceEvents\": " + tall_list(events) + "\n}\n";
}

}  // namespace toposc::report
