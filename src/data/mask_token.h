#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "data/sample.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace draftsmith {

// An id that text never holds: the one that released drafters of this family use, else a spare row of the embedding,
// else the last special token that neither the template nor the samples use. A UserError where there is none.
int32_t choose_mask_token(std::string_view model_type, int64_t vocabulary_size, const Tokenizer& tokenizer,
                          const ChatTemplate& chat_template, std::span<const SampleView> samples);

}  // namespace draftsmith
