#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace draftsmith::jinja {

struct Node {
  // Each comment lists the children.
  enum class Kind : uint8_t {
    kLiteral,
    kName,
    kAttribute,  // object
    kIndex,      // object, key
    kSlice,      // object, start, stop, step
    kList,       // items
    kTuple,      // items
    kDict,       // key, value, key, value...
    kNot,        // operand
    kSign,       // operand
    kAnd,        // left, right
    kOr,         // left, right
    kChoice,     // value if true, condition, value if false
    kBinary,     // left, right
    kCompare,    // first operand, a kNamed for each operator and further operand
    kCall,       // function, arguments
    kFilter,     // input, arguments
    kTest,       // input, arguments
    kNamed,      // value; a keyword argument or a macro's parameter
    kUnpacked,   // value; an argument after `*` or `**`, which is its name
    kCapture,    // body, whose output is the value

    kBody,   // statements
    kPrint,  // value
    kIf,     // condition, body, condition, body...
    kFor,    // target, sequence, condition, body, else body
    kSet,    // target, value
    kMacro,  // body, parameters
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  int height = 0;
  std::string name;          // of a variable, attribute, filter, test or operator
  int variable = 0;          // the number of the variable called `name`
  bool reads_ahead = false;  // set on a loop whose body looks ahead, as `loop.last` does
  Value value;
  std::vector<Node> children;
};

struct Program {
  Node body;
  std::map<std::string, int, std::less<>> variables;
};

constexpr int kLoopVariable = 0;

// Throws a TemplateError with its line.
Program parse(std::string_view source);

}  // namespace draftsmith::jinja
