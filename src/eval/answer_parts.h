#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/syntaxes/syntaxes.h"

namespace draftsmith {

// Returns "reasoning", "answer" or "tool call" for each of an answer's tokens, which `pieces` gives as text. A tag
// belongs to the part that it opens or closes.
std::vector<std::string_view> parts_of_answer(std::string_view prompt, std::span<const std::string> pieces,
                                              const AnswerSyntax* syntax = nullptr);

}  // namespace draftsmith
