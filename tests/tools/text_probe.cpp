// Shows what the text and data layers make of their input, for checks against other programs.
//
//   text_probe encode MODEL: a JSON string a line -> {"ids"}
//   text_probe render MODEL [TEMPLATE [KEY=JSON]]: {"messages", "tools", "add_generation_prompt"} -> {"text", "ids"}
//   text_probe rows MODEL FILE [TEMPLATE]: as `prepare --dump`, for a folder that holds only a tokenizer
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "data/inspect.h"
#include "text/jinja/json.h"

namespace draftsmith {
namespace {

using jinja::Value;

template <typename Integer>
Value to_list(const std::vector<Integer>& numbers) {
  jinja::List items;
  for (const Integer number : numbers) items.push_back(Value::integer(number));
  return Value::list(std::move(items));
}

void print(jinja::Dict fields) { std::cout << to_json(Value::dict(std::move(fields))) << '\n'; }

void encode_lines(const Tokenizer& tokenizer) {
  Encoder encoder(tokenizer);
  for (std::string line; std::getline(std::cin, line);) {
    std::vector<int32_t> ids;
    encoder.append(jinja::parse_json(line).text(), ids);
    std::cout << "{\"ids\": " << to_json(to_list(ids)) << "}\n";
  }
}

void render_lines(const Tokenizer& tokenizer, const ChatTemplate& chat_template) {
  for (std::string line; std::getline(std::cin, line);) {
    const Value request = jinja::parse_json(line);
    try {
      const std::string text =
          chat_template.render({request["messages"], request["tools"], request["add_generation_prompt"].truthy()});
      print({{"text", Value::string(text)}, {"ids", to_list(tokenizer.encode(text))}});
    } catch (const jinja::TemplateError& error) {
      print({{"rejected", Value::string(error.what())}});
    } catch (const UserError& error) {
      print({{"unsupported", Value::string(error.what())}});
    }
  }
}

void run(const std::vector<std::string>& words) {
  const std::string& command = words.at(0);
  const Tokenizer tokenizer = Tokenizer::load(words.at(1));
  if (command == "encode") return encode_lines(tokenizer);
  const size_t template_at = command == "render" ? 2 : 3;
  const auto arguments = std::span(words).subspan(std::min(template_at + 1, words.size()));
  const ChatTemplate chat_template = ChatTemplate::load(words[1], words.size() > template_at ? words[template_at] : "",
                                                        {arguments.begin(), arguments.end()});
  if (command == "render") return render_lines(tokenizer, chat_template);
  const DatasetOptions options = {.files = {words.at(2)}, .max_length = 32768, .vocabulary_size = tokenizer.size()};
  int64_t number = 0;
  for_each_row(options, tokenizer, chat_template,
               [&](const RowResult& row) { std::cout << dump_row(++number, row) << '\n'; });
}

}  // namespace
}  // namespace draftsmith

int main(int argc, char** argv) {
  try {
    draftsmith::run({argv + 1, argv + argc});
  } catch (const draftsmith::UserError& error) {
    std::cerr << error.what() << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
