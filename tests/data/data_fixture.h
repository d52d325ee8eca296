#pragma once

#include <string>
#include <vector>

#include "data/dataset.h"
#include "text/fixture_rows.h"

namespace draftsmith::testing {

// Reads rows with a small tokenizer and the Qwen3.6 template.
class Data : public ::testing::Test {
 protected:
  void use_template(const std::string& name, const std::vector<std::string>& arguments = {}) {
    chat_template = ChatTemplate::load(model, fixture("templates/" + name + ".jinja"), arguments);
  }

  std::vector<RowResult> read(const std::filesystem::path& file) {
    options.files = {file};
    std::vector<RowResult> rows;
    for_each_row(options, tokenizer, chat_template, [&](RowResult row) { rows.push_back(std::move(row)); });
    return rows;
  }
  std::vector<RowResult> read_case(const std::string& name) { return read(fixture("data-cases/" + name)); }
  std::vector<RowResult> read_text(std::string_view text) { return read(folder.write("chat.jsonl", text)); }
  RowResult read_chat(const std::string& messages, const std::string& fields = "") {
    return read_text(R"({"messages": [)" + messages + "]" + fields + "}").at(0);
  }
  RowResult read_answer(const std::string& answer_fields, const std::string& fields = "") {
    return read_chat(R"({"role": "user", "content": "Q"}, {"role": "assistant", )" + answer_fields + "}", fields);
  }

  // Returns "line: cause" or "line: kept" for each row.
  std::vector<std::string> fates(std::string_view text) {
    std::vector<std::string> result;
    for (const RowResult& row : read_text(text)) {
      result.push_back(row.place.substr(row.place.rfind(':') + 1) + ": " + (row.skip.empty() ? "kept" : row.skip));
    }
    return result;
  }

  std::vector<std::string> runs(const RowResult& row, uint8_t loss_mask) const {
    std::vector<std::string> texts;
    for (const Sample& sample : row.samples) {
      EXPECT_EQ(sample.tokens.size(), sample.loss_mask.size());
      for (size_t at = 0; at < sample.tokens.size(); ++at) {
        if (sample.loss_mask[at] != loss_mask) continue;
        if (at == 0 || sample.loss_mask[at - 1] != loss_mask) texts.emplace_back();
        texts.back() += tokenizer.decode({&sample.tokens[at], 1});
      }
    }
    return texts;
  }
  std::vector<std::string> answers(const RowResult& row) const { return runs(row, 1); }
  std::vector<std::string> contexts(const RowResult& row) const { return runs(row, 0); }

  // Returns all the text before each answer, earlier answers included.
  std::vector<std::string> prompts(const RowResult& row) const {
    std::vector<std::string> texts;
    for (const Sample& sample : row.samples) {
      for (size_t at = 1; at < sample.tokens.size(); ++at) {
        if (sample.loss_mask[at] > sample.loss_mask[at - 1])
          texts.push_back(tokenizer.decode(std::span(sample.tokens).first(at)));
      }
    }
    return texts;
  }

  void expect_row(const RowResult& row, const jinja::Value& expected) const {
    SCOPED_TRACE(row.place + " " + row.detail);
    ASSERT_EQ(row.skip, to_text(expected["skip"]));
    if (expected["supervised"].is_defined()) {
      std::vector<std::string> texts;
      for (const jinja::Value& text : expected["supervised"].items()) texts.push_back(text.text());
      EXPECT_EQ(answers(row), texts);
    } else if (expected["supervised_prefix_of"].is_defined()) {
      ASSERT_THAT(answers(row), ::testing::SizeIs(1));
      EXPECT_THAT(expected["supervised_prefix_of"].text(), ::testing::StartsWith(answers(row)[0]));
      EXPECT_THAT(row.samples[0].tokens, ::testing::SizeIs(options.max_length));
    } else if (row.skip.empty()) {
      std::vector<uint8_t> mask(row.samples.at(0).tokens.size());
      for (const int32_t at : ids_of(expected["supervised_positions"])) mask.at(at) = 1;
      EXPECT_EQ(row.samples[0].loss_mask, mask);
    }
  }

  void expect_cases(const std::string& set, size_t count) {
    const jinja::Value cases = jinja::parse_json(read_text_file(fixture(set + "/expected.json")));
    ASSERT_THAT(cases.items(), ::testing::SizeIs(count));
    for (const jinja::Value& expected : cases.items()) {
      const std::string& file = expected["file"].text();
      SCOPED_TRACE(file);
      options.max_length = expected["max_length"].is_defined() ? expected["max_length"].as_int() : 4096;
      const std::vector<RowResult> rows = read(fixture(set) / file);
      ASSERT_EQ(rows.size(), expected["rows"].items().size());
      for (size_t i = 0; i < rows.size(); ++i) {
        expect_row(rows[i], expected["rows"].items()[i]);
        const jinja::Value& context = expected["context"][std::to_string(i + 1)];
        if (context.is_defined()) {
          EXPECT_THAT(prompts(rows[i]), ::testing::Contains(::testing::HasSubstr(context.text())));
        }
      }
      if (!expected["same"].is_defined()) continue;
      for (const int32_t row : ids_of(expected["same"])) {
        EXPECT_EQ(rows[row - 1].samples.at(0).tokens, rows[0].samples.at(0).tokens);
        EXPECT_EQ(rows[row - 1].samples[0].conversation, rows[0].samples[0].conversation);
      }
    }
  }

  std::filesystem::path model = fixture("text/qwen-kind");
  Tokenizer tokenizer = Tokenizer::load(model);
  ChatTemplate chat_template = ChatTemplate::load(model, {}, {});
  DatasetOptions options = {.max_length = 4096, .vocabulary_size = 1000};
  TempFolder folder;
};

}  // namespace draftsmith::testing
