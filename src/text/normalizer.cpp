#include "text/normalizer.h"

#include "text/unicode.h"

namespace draftsmith {

Normalizer::Normalizer(const jinja::Value& description) {
  if (!description.is_missing()) add_steps(description);
}

void Normalizer::add_steps(const jinja::Value& description) {
  const std::string& type = description["type"].text();
  if (type == "Sequence") {
    for (const jinja::Value& step : description["normalizers"].items()) add_steps(step);
  } else if (type == "NFC") {
    steps_.push_back({Step::Kind::kNfc});
  } else if (type == "Prepend") {
    steps_.push_back({Step::Kind::kPrepend, description["prepend"].text()});
  } else if (type == "Replace" && description["pattern"]["String"].truthy()) {
    steps_.push_back({Step::Kind::kReplace, description["content"].text(), description["pattern"]["String"].text()});
  } else {
    jinja::unsupported(excerpt(type) + (type == "Replace" ? " without a plain string" : ""));
  }
}

std::string Normalizer::apply(std::string_view text, bool starts_stretch) const {
  std::string result(text);
  for (const auto& [kind, content, pattern] : steps_) {
    if (kind == Step::Kind::kNfc) result = to_nfc(result);
    if (kind == Step::Kind::kReplace) result = replace_all(result, pattern, content);
    if (kind == Step::Kind::kPrepend && starts_stretch && !result.empty()) result.insert(0, content);
  }
  return result;
}

std::string replace_all(std::string_view text, std::string_view pattern, std::string_view content) {
  std::string result;
  for (size_t at = text.find(pattern); at != std::string_view::npos; at = text.find(pattern)) {
    result.append(text.substr(0, at)).append(content);
    text.remove_prefix(at + pattern.size());
  }
  return result.append(text);
}

}  // namespace draftsmith
