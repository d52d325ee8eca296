#include "data/prepare.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <ostream>
#include <random>

#include <utility>
#include "core/error.h"
#include "core/stopwatch.h"
#include "data/rows.h"
#include "data/sessions.h"
#include "io/environment.h"
#include "settings/shared.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

// Returns a digest of the files' contents, or nothing if one of them is a pipe, which can be read only once.
std::optional<std::string> digest_files(const std::vector<fs::path>& files, Log& log) {
  if (std::ranges::any_of(files, [](const fs::path& file) { return fs::is_other(file); })) return {};
  Digest all;
  std::vector<std::byte> buffer(size_t{1} << 20U);
  for (const fs::path& file : files) {
    const Descriptor in(file, O_RDONLY);
    const int64_t size = in.size();
    all.add_as<int64_t>(size);
    for (int64_t done = 0; done < size; done += std::ssize(buffer)) {
      const auto piece = std::span(buffer).first(std::min(std::ssize(buffer), size - done));
      in.read_at(done, piece);
      all.add(piece);
      if (done > 1'000'000'000) log.progress(std::format("data: checking {}, {}%", file.string(), 100 * done / size));
    }
  }
  return all.text();
}

std::string key_of(const Preparation& preparation, std::string_view content, int rules_version) {
  const DatasetOptions& options = preparation.options;
  std::string later_flags;
  for (const std::string& entry : options.column_map) later_flags += "\n--map-column " + entry;
  for (const std::string& model : options.logged_models) later_flags += "\n--logged-model " + model;
  return digest(std::format("{} {} {} {} {} {} {} {}", rules_version, content, preparation.tokenizer.fingerprint(),
                            preparation.chat_template.fingerprint(), options.max_length, options.vocabulary_size,
                            options.drop_cut, join(options.role_map, "\n")) +
                later_flags);
}

// Returns the cache that `--max-length auto` made, if this length would clip none of its samples.
Prepared find_unclipped(Preparation preparation, std::string_view content, const TokenCacheDir& cache_dir) {
  const int64_t max_length = std::exchange(preparation.options.max_length, kLongestSample);
  Prepared prepared{key_of(preparation, content, preparation.options.rules_version)};
  prepared.reused = cache_dir.find(prepared.key, preparation.options.vocabulary_size);
  return prepared.reused && prepared.reused->summary().length_at(1) <= max_length ? prepared : Prepared{};
}

std::vector<fs::file_time_type> times_written(const std::vector<fs::path>& files) {
  std::vector<fs::file_time_type> times;
  times.reserve(files.size());
  std::error_code gone;
  for (const fs::path& file : files) times.push_back(fs::last_write_time(file, gone));
  return times;
}

template <typename Write>
void write_cache(const Write& write) try {
  write();
} catch (const UserError& error) {
  throw UserError("the token cache", error.fault(), "free some disk space, or set DRAFTSMITH_CACHE to another folder");
}

DataSummary make_cache(const Preparation& preparation, const fs::path& file, Log& log) {
  const DatasetOptions& options = preparation.options;
  TokenCacheWriter writer(file);
  DataSummary summary;
  Sessions sessions;
  Skips skips(log);
  const Stopwatch watch;
  for_each_row(options, preparation.tokenizer, preparation.chat_template, [&](const RowResult& row) {
    summary.add(row);
    if (!row.skip.empty()) skips.add(row.place, {row.skip, row.detail});
    write_cache([&] { writer.add(row); });
    sessions.add(row);
    if (preparation.visit) preparation.visit(row);
    if (summary.rows % 10'000 != 0) return;
    log.progress(std::format("data: {} rows read  {:.1f} M tokens/s", summary.rows,
                             static_cast<double>(summary.tokens()) / watch.seconds() / 1e6));
  });
  if (summary.kept == 0) {
    summary.warn_of_clipping(log);
    skips.refuse_empty(options.files, "no supervised text");
  }
  write_cache([&] {
    writer.commit(summary);
    sessions.merge(file, summary);
  });
  return summary;
}

}  // namespace

TokenCacheDir::~TokenCacheDir() {
  std::error_code ignored;
  if (temporary_) fs::remove_all(folder_, ignored);
}

fs::path TokenCacheDir::file(std::string_view key) const { return folder_ / std::format("{}.tokens", key); }

std::shared_ptr<const TokenCache> TokenCacheDir::find(std::string_view key, int64_t vocabulary_size) const try {
  return is_present(file(key)) ? std::make_shared<const TokenCache>(file(key), vocabulary_size) : nullptr;
} catch (const UserError& error) {
  log_.warn(std::format("{}; it is being made again", error.fault()));
  return nullptr;
}

void TokenCacheDir::create_folder() {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error || access(folder_.c_str(), W_OK) != 0) {
    log_.warn(std::format("{} cannot be written, so the tokens will not be kept; DRAFTSMITH_CACHE names another folder",
                          folder_.string()));
    std::string name = path_variable({"TMPDIR"}, "/tmp") / "draftsmith-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw UserError(name, "cannot be made", "set DRAFTSMITH_CACHE to a folder that you may write to");
    folder_ = name;
    temporary_ = true;
  }
  // A running process writes to its partial file all the time, so an old partial file was left by a killed process.
  const auto stale = fs::file_time_type::clock::now() - std::chrono::hours(6);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, error)) {
    if (entry.path().extension() == ".partial" && entry.last_write_time(error) < stale) fs::remove(entry, error);
  }
}

std::shared_ptr<const TokenCache> Prepared::open(const TokenCacheDir& cache_dir, int64_t vocabulary_size) const {
  return reused ? reused : std::make_shared<const TokenCache>(cache_dir.file(key), vocabulary_size);
}

Prepared prepare_tokens(const Preparation& preparation, TokenCacheDir& cache_dir, Log& log) {
  const DatasetOptions& options = preparation.options;
  const Rows refuses_what_it_cannot_read(options.files);
  const std::vector<fs::file_time_type> times = times_written(options.files);
  const std::optional<std::string> content = digest_files(options.files, log);
  Prepared prepared;
  for (int version = 1; content && preparation.is_earlier_data && !prepared.reused && version < options.rules_version;
       ++version) {
    prepared.key = key_of(preparation, *content, version);
    prepared.reused = cache_dir.find(prepared.key, options.vocabulary_size);
    if (prepared.reused && !preparation.is_earlier_data(*prepared.reused)) prepared.reused = nullptr;
  }
  if (content && !prepared.reused) {
    prepared.key = key_of(preparation, *content, options.rules_version);
    if (!preparation.visit) prepared.reused = cache_dir.find(prepared.key, options.vocabulary_size);
  }
  if (content && !prepared.reused && !preparation.visit && options.max_length < kLongestSample) {
    if (Prepared unclipped = find_unclipped(preparation, *content, cache_dir); unclipped.reused)
      prepared = std::move(unclipped);
  }
  if (prepared.reused) {
    log.info(std::format("data: prepared already, in {}", cache_dir.file(prepared.key).string()));
    prepared.summary = prepared.reused->summary();
    prepared.summary.warn_of_examples(options.files, log);
  } else {
    cache_dir.create_folder();
    const fs::path unnamed = cache_dir.file(std::format("{:08x}", std::random_device()())) += ".partial";
    prepared.summary = make_cache(preparation, unnamed, log);
    // Rows from a pipe, or from a file that changed while it was read, have no reliable digest. Their key is made from
    // the resulting tokens instead.
    if (!content || times != times_written(options.files))
      prepared.key = key_of(preparation, "made " + TokenCache(unnamed, options.vocabulary_size).fingerprint(),
                            options.rules_version);
    fs::rename(unnamed, cache_dir.file(prepared.key));
  }
  prepared.summary.log_totals(log);
  return prepared;
}

bool older_rules_give_earlier_data(const Preparation& preparation) {
  const std::vector<fs::path>& files = preparation.options.files;
  if (std::ranges::any_of(files, [](const fs::path& file) { return fs::is_other(file); })) return false;
  std::ostream nowhere(nullptr);
  Log silent(nowhere);
  const fs::path file =
      path_variable({"TMPDIR"}, "/tmp") / std::format("draftsmith-{:08x}.tokens", std::random_device()());
  const std::unique_ptr<const char, int (*)(const char*)> deleted_at_exit(file.c_str(), unlink);
  Preparation older = preparation;
  for (older.options.rules_version = 1; older.options.rules_version < kRulesVersion; ++older.options.rules_version) {
    try {
      make_cache(older, file, silent);
    } catch (const UserError&) {
      continue;
    }
    if (preparation.is_earlier_data(TokenCache(file, older.options.vocabulary_size))) return true;
  }
  return false;
}

}  // namespace draftsmith
