#pragma once

#include <filesystem>

#include "export/gguf_file.h"

namespace draftsmith {

// The tokenizer in a model's folder, filled up to the `rows` of its embedding, from which llama.cpp takes that size.
void set_gguf_vocabulary(GgufFile& file, const std::filesystem::path& model_folder, int64_t rows);

}  // namespace draftsmith
