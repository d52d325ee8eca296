#pragma once

#include <memory>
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
    std::vector<std::string_view> words_;
    std::vector<std::string_view> pieces_;
  };

  explicit PreTokenizer(const jinja::Value& description);

  // The words point into `text`; the list lasts until `scratch` is used again.
  const std::vector<std::string_view>& split(std::string_view text, Scratch& scratch) const;

 private:
  struct Step {
    std::shared_ptr<pcre2_real_code_8> pattern;  // none for `Digits`
    bool single_digits = false;
    bool keep_matches = true;
    bool keep_gaps = true;
  };

  void add_steps(const jinja::Value& description);
  static void apply(const Step& step, std::string_view piece, Scratch& scratch);

  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace draftsmith
