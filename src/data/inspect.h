#pragma once

#include "core/json.h"
#include "data/dataset.h"

// Samples as people and other programs read them.
namespace draftsmith {

// One line of `prepare --dump`. `number` counts from 1.
std::string dump_row(int64_t number, const RowResult& row);

// Supervised text is green or, without colour, between ⟦ and ⟧. Control characters are shown escaped.
std::string show_sample(const SampleView& sample, const Tokenizer& tokenizer, bool colour);
// The same as a list of {"text", "supervised"}.
Json sample_parts(const SampleView& sample, const Tokenizer& tokenizer);

}  // namespace draftsmith
