#include "distill/folder.h"

#include <algorithm>
#include <format>

#include "io/files.h"

namespace draftsmith {
namespace {

constexpr const char* kRecordName = "distill.json";
constexpr int64_t kRecordFormat = 1;

}  // namespace

DistillFolder::DistillFolder(const DistillSettings& settings, Log& log)
    : path_(settings.train.out),
      parts_(settings.train.data_weights.empty() ? 1 : std::ssize(settings.train.data)),
      lock_(path_, log) {
  const std::filesystem::path file = path_ / kRecordName;
  remove_partial_files(path_, [&](const std::string& name) { return name == kRecordName || is_present(file); });
  if (!is_present(file)) {
    for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(path_)) {
      const std::string name = entry.path().filename();
      // A hidden file, or the log that a shell has opened for this very command, is in nobody's way.
      if (name.starts_with('.') || name.ends_with(".log")) continue;
      throw UserError(path_.string(), std::format("holds {}, and is not a folder of `distill`", name),
                      "name a new or empty folder as --out");
    }
    return;
  }
  record_ = read_json_file(file);
  if (!record_.is_object() || !recorded("format").is_number() || !recorded("identity").is_object() ||
      !recorded("seconds").is_number())
    throw UserError(file.string(), "is damaged, or not Draftsmith's", "choose another --out");
  if (recorded("format") > kRecordFormat)
    throw UserError(file.string(), "was written by a newer Draftsmith",
                    "resume it with that release, or choose another --out");
  earlier_seconds_ = recorded("seconds");
}

// The parts of an earlier start may have been others, so the files are found by their names.
bool DistillFolder::holds_work() const {
  const auto has_answers = [](const std::filesystem::directory_entry& entry) {
    return is_present(entry.path() / "regenerated.jsonl");
  };
  return is_present(run()) || is_present(test_answers()) ||
         std::ranges::any_of(std::filesystem::directory_iterator(path_), has_answers);
}

void DistillFolder::clear_data() const {
  for (int64_t part = 0; part < parts_; ++part) {
    std::filesystem::remove(prompts(part));
    std::filesystem::remove(kept(part));
  }
}

void DistillFolder::begin(const Json& identity) {
  const Json earlier = recorded("identity");
  if (earlier == identity && recorded("data").is_object()) return;
  if (earlier.is_object() && holds_work()) {
    for (const auto& [flag, value] : identity.items()) {
      if (earlier.value(flag, Json()) == value) continue;
      if (flag == "data" || flag == "target" || flag == "chat-template") {
        throw UserError(path_.string(),
                        std::format("was begun with {} --{}", flag == "data" ? "other rows in" : "another", flag),
                        "give it as it was, or choose another --out");
      }
      const auto shown = [](const Json& one) { return one.is_null() ? "unset" : setting_text(one); };
      throw UserError(path_.string(),
                      std::format("was begun with --{} {}, and now it is {}", flag, shown(earlier.value(flag, Json())),
                                  shown(value)),
                      "go on with the earlier setting, or choose another --out");
    }
  }
  record_ = {{"format", kRecordFormat}};
  earlier_seconds_ = 0;
  record("identity", identity);
  clear_data();
}

void DistillFolder::record(const std::string& key, const Json& value) {
  record_[key] = value;
  record_["seconds"] = seconds();
  write_text_file(path_ / kRecordName, json_text(record_, 2) + '\n');
}

}  // namespace draftsmith
