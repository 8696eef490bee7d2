#include "io/json.h"

#include <doctest/doctest.h>

#include "scratch.h"

namespace toposc {
namespace {

JsonDocument parse(const std::string& text) {
  return JsonDocument(std::make_shared<SourceFile>(SourceFile{"test.json", text}));
}

std::string place(TextPosition position) { return cat(position.line, ":", position.column); }

std::string parse_error(const std::string& text) {
  return error_of([&] { parse(text); });
}

TEST_CASE("every value and key knows its place, whatever the line ends") {
  for (const std::string& text :
       {std::string("{\"é\": [1,22, [3]],\n \"b\":{\"c\":-4.5},\"d\": null}"),
        std::string("\xEF\xBB\xBF{\"é\": [1,22, [3]],\r\n \"b\":{\"c\":-4.5},\"d\": null}\r\n")}) {
    const JsonDocument document = parse(text);
    const Json::Object& members = document.object(document.root());
    const Json::List& items = document.list(members[0].value);
    CHECK(place(members[0].position) == "1:2");
    CHECK(place(members[0].value.position) == "1:7");
    CHECK(place(items[1].position) == "1:10");
    CHECK(place(items[2].position) == "1:14");
    CHECK(place(members[1].position) == "2:2");
    CHECK(place(members[1].value.find("c")->position) == "2:11");
    CHECK(place(members[2].position) == "2:17");
  }
}

TEST_CASE("JSON as people mistype it is refused with the cause") {
  CHECK(parse_error("{\"a\": 1,\n\"a\": 2}") == "2:1: 'a' is repeated: it is already on line 1");
  CHECK(parse_error("[1, 2,\n]") == "2:1: invalid JSON: a comma may not follow the last item");
  CHECK_CONTAINS(parse_error("// note\n{}"), "1:1: invalid JSON: comments");
  CHECK_CONTAINS(parse_error("{'a': 1}"), "double quotes");
  CHECK_CONTAINS(parse_error("[NaN]"), "\"nan\"");
  CHECK_CONTAINS(parse_error(std::string("\xFF\xFE{\0}\0", 6)), "UTF-16");
  CHECK_CONTAINS(parse_error(std::string("{}\0{}", 5)), "zero byte");
  CHECK_CONTAINS(parse_error("{\"a\": [1"), "end of input");
  CHECK_CONTAINS(parse_error(""), "end of input");
  CHECK_CONTAINS(parse_error(std::string(1000000, '[')), "1:1025: values nest deeper than the limit");
}

TEST_CASE("scalars are written in the fewest digits that keep them") {
  CHECK(json_scalar(Scalar::real(DType::F32, 0.1)) == "0.1");
  CHECK(json_scalar(Scalar::real(DType::F32, 100000)) == "100000");
  CHECK(json_scalar(Scalar::real(DType::F32, -0.0)) == "-0.0");
  CHECK(json_scalar(Scalar::lowest(DType::F16)) == "\"-inf\"");
  CHECK(json_scalar(Scalar::highest(DType::U64)) == "18446744073709551615");
  CHECK(json_scalar(Scalar::integer(DType::Bool, 1)) == "true");
  CHECK(json_string("a\"\n\xFF") == R"("a\"\n\ufffd")");
  CHECK(json_string("\x7F\xC2\x9B") == R"("\u007f\u009b")");
  CHECK(json_string("é") == "\"é\"");
}

}  // namespace
}  // namespace toposc
