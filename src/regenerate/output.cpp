#include "regenerate/output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <format>
#include <fstream>

#include "core/error.h"
#include "io/files.h"
#include "text/jinja/json.h"

namespace draftsmith {
namespace {

constexpr std::string_view kRowStart = R"({"regenerated": )";
constexpr double kSecondsBetweenSyncs = 10;
// Format 2 added `format`, `contents` and `commits` to a row's record.
constexpr int64_t kRowFormat = 2;

void read_texts(const jinja::Value& object, std::map<std::string, std::string>& texts) {
  if (object.is_missing()) return;
  for (const auto& [name, value] : object.entries()) texts.emplace(name, value.text());
}

jinja::Value object_of(const std::map<std::string, std::string>& texts) {
  jinja::Dict entries;
  for (const auto& [name, text] : texts) entries.emplace_back(name, jinja::Value::string(text));
  return jinja::Value::dict(std::move(entries));
}

// After a power cut, a file can end in zeros.
bool is_cut_off_row(std::string_view line) {
  line = line.substr(0, line.find('\0'));
  return line.starts_with(kRowStart) || kRowStart.starts_with(line);
}

// --max-length may be raised, since that admits the prompts that were skipped and changes no answer that was not cut.
bool is_longer_limit(const jinja::Value& now, const jinja::Value& before) {
  return !now.is_missing() && before.is_integral() && (!now.is_integral() || now.as_int() > before.as_int());
}

}  // namespace

RegeneratedFile::RegeneratedFile(std::filesystem::path file, jinja::Value settings, Log& log)
    : file_(std::move(file)), settings_(std::move(settings)) {
  if (std::filesystem::is_other(file_))
    throw UserError(file_.string(), "is not a plain file, so the work could not be resumed", "choose another --out");
  std::error_code reported_by_opening;
  std::filesystem::create_directories(file_.parent_path(), reported_by_opening);
  lock(log);
  read_entries(log);
  // A process that was killed while it sorted the rows left a full copy behind.
  const std::filesystem::path real = std::filesystem::canonical(file_);
  remove_partial_files(real.parent_path(), [&](const std::string& name) { return name == real.filename(); });
}

RegeneratedFile::~RegeneratedFile() {
  if (size_ == 0) unlink(file_.c_str());
}

void RegeneratedFile::lock(Log& log) {
  // The lock's holder replaces the file when it finishes. A file that was opened just before that is unlinked, so the
  // loop opens the path again.
  for (struct stat status{}; status.st_nlink == 0; fstat(out_->get(), &status)) {
    out_.emplace(file_, O_RDWR | O_CREAT);
    if (flock(out_->get(), LOCK_EX | LOCK_NB) == 0) continue;
    if (errno == EWOULDBLOCK)
      throw UserError(file_.string(), "is being written by another process", "let it end, or choose another --out");
    log.warn(std::format("{}: this file system has no locks, so a second writer would go unnoticed", file_.string()));
  }
}

bool RegeneratedFile::take_entry(std::string_view line, int64_t bytes) try {
  const jinja::Value record = jinja::parse_json(line)["regenerated"];
  const Entry entry{size_, bytes, record["input"].text(), record["answers"].as_int(), record["ending"].text()};
  if (record["format"].is_integral() && record["format"].as_int() > kRowFormat)
    throw UserError(file_.string(), "was written by a newer Draftsmith",
                    "resume it with that release, or choose another --out");
  read_texts(record["contents"], contents_);
  read_texts(record["commits"], commits_);
  for (const jinja::Value& either : {settings_, record["settings"]}) {
    for (const auto& [flag, unused] : either.entries()) {
      const auto shown = [&](const jinja::Value& all) { return all[flag].is_missing() ? "unset" : to_json(all[flag]); };
      if (shown(settings_) == shown(record["settings"])) continue;
      if (flag == "max-length" && is_longer_limit(settings_[flag], record["settings"][flag])) continue;
      throw UserError(
          file_.string(),
          std::format("was begun with --{} {}, and now it is {}", flag, shown(record["settings"]), shown(settings_)),
          "go on with the earlier setting, or choose another --out");
    }
  }
  return entries_.emplace(record["row"].as_int(), entry).second;
} catch (const jinja::JsonError&) {
  return false;
} catch (const jinja::TemplateError&) {
  return false;
}

void RegeneratedFile::read_entries(Log& log) {
  std::ifstream in(file_, std::ios::binary);
  int64_t number = 1;
  for (std::string line; std::getline(in, line); ++number) {
    const int64_t bytes = std::ssize(line) + 1;
    if (line.find_first_not_of(" \t\r") == std::string::npos || take_entry(line, bytes)) {
      if (in.eof()) out_->write_at(size_ + bytes - 1, std::as_bytes(std::span("\n", 1)));
      size_ += bytes;
    } else if (in.eof() && is_cut_off_row(line)) {
      log.info(std::format("{}:{}: this row was cut off, and will be made again", file_.string(), number));
      out_->truncate(size_);
    } else {
      throw UserError(std::format("{}:{}", file_.string(), number),
                      "is not a row that `regenerate` wrote, or repeats one, so the file is left as it is",
                      entries_.empty() ? "choose another --out" : "choose another --out, or delete that line");
    }
  }
}

void RegeneratedFile::require_same(const std::string& name, const std::string& value) {
  const std::string& earlier = contents_.emplace(name, value).first->second;
  if (earlier == value) return;
  throw UserError(file_.string(),
                  std::format("was begun with the {} {}, which has changed to {}", name, earlier, value),
                  "undo that change, in the flags or in the target's files such as generation_config.json, or choose "
                  "another --out");
}

void RegeneratedFile::add(const Rewrite& rewrite) {
  using jinja::Value;
  jinja::Dict fields = rewrite.fields();
  fields.emplace(fields.begin(), "regenerated",
                 Value::dict({{"row", Value::integer(rewrite.number())},
                              {"input", Value::string(rewrite.input_digest())},
                              {"answers", Value::integer(rewrite.answers())},
                              {"ending", Value::string(rewrite.ending())},
                              {"settings", settings_},
                              {"format", Value::integer(kRowFormat)},
                              {"contents", object_of(contents_)},
                              {"commits", object_of(commits_)}}));
  const std::string line = to_json(Value::dict(std::move(fields))) + '\n';
  out_->write_at(size_, std::as_bytes(std::span(line)));
  entries_[rewrite.number()] = {size_, std::ssize(line), rewrite.input_digest(), rewrite.answers(), rewrite.ending()};
  size_ += std::ssize(line);
  if (since_sync_.seconds() < kSecondsBetweenSyncs) return;
  out_->sync();
  since_sync_ = {};
}

void RegeneratedFile::sort() {
  out_->sync();
  if (std::ranges::is_sorted(entries_, {}, [](const auto& entry) { return entry.second.offset; })) return;
  AtomicFile sorted(std::filesystem::canonical(file_));
  for (const auto& [number, entry] : entries_) {
    std::vector<std::byte> line(entry.bytes);
    out_->read_at(entry.offset, line);
    sorted.write(line);
  }
  sorted.commit();
}

}  // namespace draftsmith
