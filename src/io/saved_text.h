#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace draftsmith {

// Streams a file or a pipe as UTF-8, through gzip, zstd, UTF-16 or UTF-32 where its first bytes name one.
// What cannot be read or unpacked is a UserError.
class SavedText {
 public:
  explicit SavedText(const std::filesystem::path& file);
  SavedText(const SavedText&) = delete;
  SavedText& operator=(const SavedText&) = delete;
  ~SavedText();

  // Both are empty at the end, and last until the next call of either.
  std::string_view peek();
  std::string_view take();
  // At the end: whether the file stopped inside a compressed frame or a character.
  bool cut_short() const;

  class Stage;

 private:
  std::unique_ptr<Stage> last_;
};

// All of a small file that a person wrote, without its byte order mark.
std::string read_saved_text(const std::filesystem::path& file);

}  // namespace draftsmith
