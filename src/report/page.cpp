#include "report/page.h"

#include <format>

#include "core/log.h"
#include "io/files.h"

namespace draftsmith {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1040px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.5em; margin-bottom: .3em } h3 { font-size: 1em; margin: 1.4em 0 .4em }
h2 { font-size: 1.15em; margin: 1.8em 0 .6em; padding-bottom: .2em; border-bottom: 1px solid #8884 }
.note, th, blockquote { opacity: .75 } .note { margin: .4em 0 }
.finding, pre { background: #8882; padding: .7em 1em; border-radius: 4px; margin: .6em 0 }
.finding { border-left: 4px solid #3b7dd8; font-size: 1.05em }
pre { font-size: 13px } pre, blockquote, .answer { white-space: pre-wrap }
blockquote { margin: 0; padding-left: 1em; border-left: 3px solid #8886 } .answer { margin: .5em 0 }
mark { background: #2da44e55; color: inherit; border-radius: 2px }
table { border-collapse: collapse } th { text-align: left; font-weight: normal } th, td { vertical-align: baseline }
.facts th { padding-right: 2em; white-space: nowrap }
.numbers { overflow-x: auto; margin: 1em 0; font-variant-numeric: tabular-nums }
.numbers tr { border-bottom: 1px solid #8883 } .numbers th:first-child { min-width: 8em }
.numbers td, .numbers th + th { text-align: right; padding: .2em 0 .2em 1.5em } .numbers td { white-space: nowrap }
figure { display: inline-block; vertical-align: top; width: 490px; max-width: 100%; margin: 1em 20px .5em 0 }
figcaption { font-weight: 600 } .legend span { margin-right: 1em }
text { fill: currentColor; opacity: .75; font-size: 13px } .grid { stroke: #8884 }
g, rect { fill: currentColor } polyline { fill: none; stroke: currentColor; stroke-width: 1.8 }
.line0 { color: #3b7dd8 } .line1 { color: #d9730d } .line2 { color: #2da44e }
.line3 { color: #a855d8 } .line4 { color: #d6446b } .line5 { color: #888 }
@media (max-width: 600px) {
  h1 { font-size: 1.2em } text { font-size: 16px } .numbers { font-size: 13px }
  .numbers td, .numbers th + th { padding-left: .8em } .numbers td { white-space: normal; overflow-wrap: normal }
}
</style>
)";

}  // namespace

std::string escape_html(std::string_view text) {
  std::string html;
  for (const char c : printable(as_valid_utf8(text))) {
    html +=
        std::string_view("&<>\"'").find(c) == std::string_view::npos ? std::string(1, c) : std::format("&#{};", int{c});
  }
  return html;
}

Page::Page(std::string_view title) : html_(kHead) {
  element("title", "", title);
  element("h1", "", title);
}

void Page::element(std::string_view tag, std::string_view css_class, std::string_view text) {
  html_ += std::format("<{0}{1}>{2}</{0}>\n", tag, css_class.empty() ? "" : std::format(" class=\"{}\"", css_class),
                       escape_html(text));
}

void Page::list(std::span<const std::string> items) {
  html_ += "<ul>\n";
  for (const std::string& item : items) element("li", "", item);
  html_ += "</ul>\n";
}

void Page::facts(const Facts& facts) {
  html_ += "<table class=\"facts\">\n";
  for (const auto& [name, value] : facts)
    html_ += std::format("<tr><th>{}<td>{}\n", escape_html(name), escape_html(value));
  html_ += "</table>\n";
}

void Page::table(const TextTable& table) {
  if (table.rows.empty()) return;
  html_ += "<div class=\"numbers\"><table>\n<tr>";
  for (const std::string& cell : table.header) html_ += "<th>" + escape_html(cell);
  for (const std::vector<std::string>& cells : table.rows) {
    html_ += "\n<tr>";
    for (const std::string& cell : cells) html_ += (&cell == &cells.front() ? "<th>" : "<td>") + escape_html(cell);
  }
  html_ += "\n</table></div>\n";
}

void Page::figure(std::string_view caption, std::string_view markup) {
  html_ += std::format("<figure><figcaption>{}</figcaption>{}</figure>\n", escape_html(caption), markup);
}

}  // namespace draftsmith
