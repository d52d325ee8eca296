#pragma once

#include <span>
#include <string>
#include <string_view>

#include "report/text_table.h"

namespace draftsmith {

// Escapes text for an HTML element or attribute. Bytes that are not UTF-8 become U+FFFD.
std::string escape_html(std::string_view text);

// Builds a self-contained HTML page, with no scripts and no external resources. Every argument is plain text, unless it
// is called `markup`.
class Page {
 public:
  using Facts = std::vector<std::pair<std::string, std::string>>;

  explicit Page(std::string_view title);

  void heading(std::string_view text) { element("h2", "", text); }
  void paragraph(std::string_view text) { element("p", "", text); }
  void note(std::string_view text) { element("p", "note", text); }
  // A finding is a paragraph that stands out.
  void finding(std::string_view text) { element("p", "finding", text); }
  void code(std::string_view text) { element("pre", "", text); }
  void list(std::span<const std::string> items);
  void facts(const Facts& facts);
  // A table without rows is left out.
  void table(const TextTable& table);
  void figure(std::string_view caption, std::string_view markup);
  void html(std::string_view markup) { html_ += markup; }

  std::string finish() const { return html_ + "</html>\n"; }

 private:
  void element(std::string_view tag, std::string_view css_class, std::string_view text);

  std::string html_;
};

}  // namespace draftsmith
