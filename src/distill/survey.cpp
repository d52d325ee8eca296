#include "distill/survey.h"

#include <fcntl.h>

#include <algorithm>
#include <format>
#include <numeric>
#include <set>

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
uint64_t rank_of_conversation(const RowContent& content, const std::string& line, uint64_t seed) {
  std::string_view text = line;
  if (const auto* conversation = std::get_if<Conversation>(&content)) {
    const auto first = std::ranges::find(conversation->messages, Role::kUser, &Message::role);
    if (first == conversation->messages.end()) throw SkipRow("no_user_turn", "no message is the user's");
    text = trim(first->content);
  }
  return random_key(seed, RandomStream::kTestSessions, Digest().add(text).value());
}

constexpr std::string_view kGiveRows =
    R"(give one row on each line, such as {"prompt": "..."}, or {"messages": [{"role": "user", "content": "..."}]})";

}  // namespace

bool trim_to_real_answer(Conversation& conversation) {
  const Message& last = conversation.messages.back();
  if (last.role == Role::kAssistant && trim(last.content).empty() && last.reasoning.empty() && last.tool_calls.empty())
    conversation.messages.pop_back();
  return conversation.messages.back().role == Role::kAssistant;
}

DataSurvey::DataSurvey(const DistillSettings& settings, int64_t test_prompts, const HubSettings& hub, Log& log)
    : options_(RowOptions::of(settings.train)) {
  const TrainSettings& train = settings.train;
  std::vector<int64_t> source_of_file;
  for (int64_t source = 0; source < std::ssize(train.data); ++source) {
    if (!train.data_weights.empty() && train.data_weights[source] == 0) continue;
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
    skips.unless_skipped(row->place, [&] { add(*row, source_of_file[row->file], settings); });
  }
  if (entries_.empty())
    skips.refuse_empty(train.data, "nothing to train on",
                       skips.by_cause().contains("no_answer") ? "leave out --regenerate none" : kGiveRows);
  fingerprint_ = all.text();
  if (settings.test.empty()) {
    set_test_rows_aside(test_prompts);
  } else {
    leave_out_given_test(settings, hub, log);
  }
  int64_t aside = 0;
  for (const Entry& entry : entries_) {
    aside += entry.group < 0 ? 1 : 0;
    if (entry.group < 0) continue;
    ++groups_[entry.group].rows;
    groups_[entry.group].bytes += entry.bytes;
  }
  summary_ = std::format("data: {}, {}", counted(std::ssize(entries_), "row"), skips.summary());
  if (settings.test.empty()) {
    summary_ += std::format("; {} set aside for the verdict, with {}", counted(test_prompts_, "conversation"),
                            counted(aside, "row"));
    if (settings.test_prompts > test_prompts_) summary_ += ", since --test-prompts may take only a tenth of the rows";
  } else if (aside > 0) {
    summary_ += std::format("; {} left out, of conversations that --test holds too", counted(aside, "row"));
  }
}

void DataSurvey::add(const Row& row, int64_t source, const DistillSettings& settings) {
  const uint64_t seed = settings.train.machine.seed;
  const jinja::Value parsed = row.parse();
  Remarks unused;
  RowContent content = read_row(parsed, options_, unused);
  const std::string line = line_of(parsed, options_);
  const uint64_t rank = rank_of_conversation(content, line, seed);
  RowGroup own{.source = source, .kind = RowGroup::Kind::kRendered};
  if (auto* conversation = std::get_if<Conversation>(&content)) {
    const bool is_answered = trim_to_real_answer(*conversation);
    if (!is_answered && settings.regenerates == "none")
      throw SkipRow("no_answer", "it has none, and --regenerate is none");
    own.kind = is_answered ? RowGroup::Kind::kAnswered : RowGroup::Kind::kUnanswered;
    if (is_answered && !conversation->logged_models.empty()) own.logged_model = conversation->logged_models.front();
  }
  auto group = std::ranges::find_if(groups_, [&](const RowGroup& other) {
    return other.source == source && other.kind == own.kind && other.logged_model == own.logged_model;
  });
  if (group == groups_.end()) group = groups_.insert(group, own);
  group->sample.emplace(random_key(seed, RandomStream::kPrompts, row.number), options_.columns.apply(parsed));
  if (group->sample.size() > kSampledRows) group->sample.erase(std::prev(group->sample.end()));
  entries_.push_back({row.number, rank, std::ssize(line), static_cast<int32_t>(group - groups_.begin())});
}

void DataSurvey::leave_out_given_test(const DistillSettings& settings, const HubSettings& hub, Log& log) {
  std::set<uint64_t> ranks;
  Rows rows(list_data_files(settings.test, settings.train.out, hub, log));
  while (const std::optional<Row> row = rows.next()) {
    catch_skip([&] {
      Remarks unused;
      const jinja::Value parsed = row->parse();
      ranks.insert(rank_of_conversation(read_row(parsed, options_, unused), line_of(parsed, options_),
                                        settings.train.machine.seed));
      ++test_prompts_;
    });
  }
  // Where every row starts alike, the first message does not tell the conversations apart.
  if (std::ranges::count(entries_, entries_.front().rank, &Entry::rank) == std::ssize(entries_)) return;
  for (Entry& entry : entries_) entry.group = ranks.contains(entry.rank) ? kLeftOut : entry.group;
  if (std::ranges::count(entries_, kLeftOut, &Entry::group) == std::ssize(entries_))
    throw UserError("--test", "holds every conversation of --data, so none is left to train on", "leave out --test");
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

void copy_rows(const std::vector<fs::path>& data, const fs::path& out, const DistillSettings& settings,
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
  if (count == 0) skips.refuse_empty(data, "no conversation", kGiveRows);
  file.commit();
}

}  // namespace draftsmith
