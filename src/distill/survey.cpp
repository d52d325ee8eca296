#include "distill/survey.h"

#include <fcntl.h>

#include <algorithm>
#include <format>
#include <numeric>

#include "core/random.h"
#include "data/data_files.h"
#include "io/digest.h"
#include "io/files.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSampledRows = 256;

std::string line_of(const jinja::Value& row, const RowOptions& options) {
  return to_json(options.columns.apply(row)) + '\n';
}

// The rows of an agent's session, and several answers to one question, all start with the same message of the user.
uint64_t conversation_key(const Conversation& conversation) {
  const auto first = std::ranges::find(conversation.messages, Role::kUser, &Message::role);
  if (first == conversation.messages.end()) throw SkipRow("no_user_turn", "no message is the user's");
  return Digest().add(trim(first->content)).value();
}

}  // namespace

DataSurvey::DataSurvey(const DistillSettings& settings, int64_t test_prompts, const HubSettings& hub, Log& log)
    : options_(RowOptions::of(settings.train)) {
  const TrainSettings& train = settings.train;
  std::vector<int64_t> source_of_file;
  for (int64_t source = 0; source < std::ssize(train.data); ++source) {
    if (fs::is_other(train.data[source]))
      throw UserError(train.data[source].string(), "is a pipe, and the rows are read twice",
                      "save them to a file first");
    std::ranges::move(list_data_files({train.data[source]}, train.out, hub, log), std::back_inserter(files_));
    source_of_file.resize(files_.size(), source);
  }
  Rows rows(files_);
  Skips skips(log);
  Digest all;
  while (const std::optional<Row> row = rows.next()) {
    if (row->number % 1000 == 0) log.progress(std::format("data: {} rows read", row->number));
    all.add_as<int64_t>(source_of_file[row->file]).add(row->text.json);
    skips.unless_skipped(row->place, [&] { add(*row, source_of_file[row->file], train.machine.seed); });
  }
  if (entries_.empty()) skips.refuse_empty(train.data, "nothing to train on");
  fingerprint_ = all.text();
  if (test_prompts > 0) set_test_rows_aside(test_prompts);
  int64_t aside = 0;
  for (const Entry& entry : entries_) {
    aside += entry.group < 0 ? 1 : 0;
    if (entry.group < 0) continue;
    ++groups_[entry.group].rows;
    groups_[entry.group].bytes += entry.bytes;
  }
  summary_ = std::format("data: {}, {}", counted(std::ssize(entries_), "row"), skips.summary());
  if (aside > 0)
    summary_ += std::format("; {} set aside for the verdict, with {}", counted(test_prompts_, "conversation"),
                            counted(aside, "row"));
}

void DataSurvey::add(const Row& row, int64_t source, uint64_t seed) {
  const jinja::Value parsed = row.parse();
  Remarks unused;
  const RowContent content = read_row(parsed, options_, unused);
  const std::string line = line_of(parsed, options_);
  RowGroup own{.source = source, .kind = RowGroup::Kind::kRendered};
  uint64_t key = Digest().add(line).value();
  if (const auto* conversation = std::get_if<Conversation>(&content)) {
    key = conversation_key(*conversation);
    const bool is_answered = conversation->messages.back().role == Role::kAssistant;
    own.kind = is_answered ? RowGroup::Kind::kAnswered : RowGroup::Kind::kUnanswered;
    if (is_answered && !conversation->logged_models.empty()) own.logged_model = conversation->logged_models.front();
  }
  auto group = std::ranges::find_if(groups_, [&](const RowGroup& other) {
    return other.source == source && other.kind == own.kind && other.logged_model == own.logged_model;
  });
  if (group == groups_.end()) group = groups_.insert(group, own);
  group->sample.emplace(random_key(seed, RandomStream::kPrompts, row.number), options_.columns.apply(parsed));
  if (group->sample.size() > kSampledRows) group->sample.erase(std::prev(group->sample.end()));
  entries_.push_back({row.number, random_key(seed, RandomStream::kTestSessions, key), std::ssize(line),
                      static_cast<int32_t>(group - groups_.begin())});
}

// The test conversations take at most a tenth of the rows, unless even the smallest has more.
void DataSurvey::set_test_rows_aside(int64_t wanted) {
  std::map<uint64_t, int64_t> rows_by_rank;
  for (const Entry& entry : entries_) ++rows_by_rank[entry.rank];
  if (rows_by_rank.size() < 2) {
    throw UserError("--data", "every row starts with the same message of the user, so none can be set aside as a test",
                    "add other conversations, or give the test prompts with --test FILE");
  }
  std::map<uint64_t, bool> has_test_row;
  for (int64_t room = std::ssize(entries_) / 10; const auto& [rank, rows] : rows_by_rank) {
    if (rows > room || std::ssize(has_test_row) == wanted) continue;
    has_test_row[rank] = false;
    room -= rows;
  }
  if (has_test_row.empty())
    has_test_row[std::ranges::min_element(rows_by_rank, {}, [](const auto& one) { return one.second; })->first] = false;
  test_prompts_ = std::ssize(has_test_row);
  for (Entry& entry : entries_) {
    if (const auto found = has_test_row.find(entry.rank); found != has_test_row.end())
      entry.group = std::exchange(found->second, true) ? kLeftOut : kTestRow;
  }
}

void DataSurvey::write(const std::vector<fs::path>& file_of_group, const fs::path& test_file) const {
  const auto file_of = [&](const Entry& entry) -> const fs::path& {
    return entry.group == kTestRow ? test_file : file_of_group[entry.group];
  };
  // Every row's size is known, so it can be written straight to its place.
  std::vector<size_t> order(entries_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return entries_[index].rank; });
  std::vector<int64_t> offsets(entries_.size());
  std::map<fs::path, int64_t> sizes;
  for (const size_t index : order) {
    if (entries_[index].group == kLeftOut) continue;
    int64_t& size = sizes[file_of(entries_[index])];
    offsets[index] = std::exchange(size, size + entries_[index].bytes);
  }
  std::map<fs::path, Descriptor> outputs;
  for (const auto& [file, size] : sizes) {
    fs::create_directories(file.parent_path());
    outputs.try_emplace(file, file, O_WRONLY | O_CREAT | O_TRUNC);
  }

  Rows rows(files_);
  for (size_t index = 0; index < entries_.size(); ++index) {
    const Entry& entry = entries_[index];
    std::optional<Row> row = rows.next();
    while (row && row->number < entry.row) row = rows.next();
    std::string line;
    if (row) catch_skip([&] { line = line_of(row->parse(), options_); });
    if (std::ssize(line) != entry.bytes)
      throw UserError("--data", "changed while it was read", "copy the logs, and pass the copy");
    if (entry.group != kLeftOut) outputs.at(file_of(entry)).write_at(offsets[index], std::as_bytes(std::span(line)));
  }
  for (auto& [file, output] : outputs) output.sync();
}

int64_t copy_rows(const std::vector<fs::path>& data, const fs::path& out, const DistillSettings& settings,
                  const HubSettings& hub, Log& log) {
  const RowOptions options = RowOptions::of(settings.train);
  Rows rows(list_data_files(data, settings.train.out, hub, log));
  Skips skips(log);
  AtomicFile file(out);
  int64_t count = 0;
  while (const std::optional<Row> row = rows.next()) {
    skips.unless_skipped(row->place, [&] {
      Remarks unused;
      read_row(row->parse(), options, unused);
      const std::string line = line_of(row->parse(), options);
      file.write(std::as_bytes(std::span(line)));
      ++count;
    });
  }
  if (count == 0) skips.refuse_empty(data, "no conversation");
  file.commit();
  return count;
}

}  // namespace draftsmith
