#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace draftsmith {

// The `pre_tokenizer` part of tokenizer.json: cuts text into the words that BPE works on.
class PreTokenizer {
 public:
  // One thread's working memory.
  class Scratch {
   public:
    Scratch();

   private:
    friend class PreTokenizer;
    std::shared_ptr<pcre2_real_match_data_8> match_;
    std::string rewritten_;
    std::vector<std::string_view> words_;
    std::vector<std::string_view> pieces_;
  };

  // Says what comes before a stretch of text.
  enum class After : uint8_t { kNothing, kAddedToken, kText };

  explicit PreTokenizer(const jinja::Value& description);

  bool is_byte_level() const { return byte_level_; }
  // The words point into `text` or `scratch`, and last until `scratch` is used again.
  const std::vector<std::string_view>& split(std::string_view text, After after, Scratch& scratch) const;

 private:
  struct Step {
    std::shared_ptr<pcre2_real_code_8> pattern;  // none for `Digits`
    bool single_digits = false;
    bool keep_matches = true;
    bool keep_gaps = true;
    bool merges_with_previous = false;
  };

  void add_steps(const jinja::Value& description);
  static void apply(const Step& step, std::string_view piece, Scratch& scratch);

  std::vector<Step> steps_;
  bool byte_level_ = false;
  std::string metaspace_scheme_;  // `prepend_scheme`, or empty without `Metaspace`
};

}  // namespace draftsmith
