#include "support/project.h"

#include <algorithm>
#include <format>
#include <fstream>
#include <sstream>

#include "cli/console.h"
#include "core/convert.h"
#include "io/files.h"
#include "support/cases.h"

namespace draftsmith::testing {

namespace fs = std::filesystem;

namespace {

// Every refusal in every test passes through here. Text in backticks may be another command, with flags of its own.
void expect_remedy_offered(const Project& project, const std::string& command, const std::string& log) {
  const size_t remedy = log.rfind("remedy: ");
  if (remedy == std::string::npos) return;
  bool is_quoted = false;
  for (size_t at = remedy; at < log.size(); ++at) {
    is_quoted = is_quoted != (log[at] == '`');
    if (is_quoted || log.compare(at, 3, " --") != 0) continue;
    const std::string flag = log.substr(at, log.find_first_not_of("abcdefghijklmnopqrstuvwxyz-", at + 1) - at);
    EXPECT_NE(project.call({command, "--help-all"}).out.find("\n " + flag + ' '), std::string::npos)
        << "this remedy names a flag that the command lacks:\n"
        << log;
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  return out << "status " << outcome.status << '\n' << outcome.log << outcome.out;
}

Project::Project(std::string_view model) {
  fs::copy(fixture("models") / model, target());
  fs::copy(fixture("text/qwen-kind"), target());
  std::string rows;
  for (int row = 0; row < 24; ++row) {
    rows += std::format(R"({{"messages": [{{"role": "user", "content": "Tide {}?"}}, )"
                        R"({{"role": "assistant", "content": "The water rises at six and falls again by noon."}}]}})"
                        "\n",
                        row);
  }
  folder.write("chat.jsonl", rows);
}

fs::path Project::checkpoint(int step, std::string_view run) const {
  return folder / run / "checkpoints" / std::format("step-{:08}", step);
}

std::string Project::weights(std::string_view run) const { return read_text_file(weights_file(run)); }

std::vector<float> Project::state(int step, std::string_view run, std::string_view prefix) const {
  TensorFiles files;
  for (const auto& part : fs::directory_iterator(checkpoint(step, run))) files.merge(TensorFiles::open_file(part));
  std::vector<float> values;
  for (const auto& [name, tensor] : files.tensors()) {
    if (name.starts_with(prefix)) std::ranges::copy(read_values<float>(files, name), std::back_inserter(values));
  }
  return values;
}

std::vector<Json> Project::metrics(std::string_view run) const {
  std::vector<Json> rows;
  std::ifstream in(folder / run / "metrics.jsonl");
  for (std::string line; std::getline(in, line);) rows.push_back(Json::parse(line));
  return rows;
}

int64_t Project::steps_recorded(std::string_view run) const {
  std::ifstream in(folder / run / "metrics.jsonl");
  return std::count(std::istreambuf_iterator<char>(in), {}, '\n');
}

Words Project::train_arguments(Words more, std::string_view run) const {
  const auto add_default = [&](const Words& flag) {
    if (std::ranges::count(more, flag.front()) == 0) more = more + flag;
  };
  add_default({"--steps", "3"});
  add_default({"--block-size", "8"});
  add_default({"--eval-prompts", "0"});
  add_default({"--target", target()});
  add_default({"--data", folder / "chat.jsonl"});
  if (std::ranges::count(more, "--devices") + std::ranges::count(more, "--gpu-memory") == 0)
    add_default({"--device", "cpu"});
  if (!checks_target) add_default({"--no-target-check"});
  return Words{"train", "--out", folder / run} + more;
}

Words Project::train_command(const Words& more, std::string_view run) const {
  return Words{"env", "DRAFTSMITH_CACHE=" + (folder / "cache").string(), program()} + train_arguments(more, run);
}

Outcome Project::call(const Words& arguments) const {
  std::ostringstream out;
  std::ostringstream messages;
  Log log(messages);
  StopRequest stop;
  const int status =
      cli::run_program(arguments, {{log, {.cache = folder / "hub", .offline = true}, folder / "cache", stop}, out});
  if (status == 2 && !arguments.empty()) expect_remedy_offered(*this, arguments.front(), messages.str());
  return {status, out.str(), messages.str()};
}

Words Project::with_flags(Words arguments, const Words& advice) {
  const auto is_flag = [](const std::string& word) { return word.starts_with("--"); };
  for (const std::string& word : advice) {
    const auto given = std::ranges::find(arguments, word);
    if (is_flag(word) && given != arguments.end())
      arguments.erase(given, std::find_if(given + 1, arguments.end(), is_flag));
  }
  return arguments + advice;
}

void Project::publish_target(char digit) const {
  const std::string commit(40, digit);
  folder.write("hub/models--acme--tiny/refs/main", commit);
  fs::create_directory(folder / "hub/models--acme--tiny/snapshots");
  fs::copy(target(), folder / "hub/models--acme--tiny/snapshots" / commit);
}

void Project::edit(std::string_view file, const std::string& pointer, const Json& value) const {
  Json json = read_json_file(target() / file);
  json[Json::json_pointer(pointer)] = value;
  write_text_file(target() / file, json.dump());
}

void Project::set_weights(const std::string& name_end, float value, std::optional<int64_t> row) const {
  const TensorFiles files = TensorFiles::open_model(target());
  const auto found =
      std::ranges::find_if(files.tensors(), [&](const auto& entry) { return entry.first.ends_with(name_end); });
  DS_CHECK(found != files.tensors().end() && found->second.dtype == "BF16");
  const StoredTensor& tensor = found->second;
  const int64_t bytes = row ? tensor.bytes / tensor.shape[0] : tensor.bytes;
  const std::vector values(bytes / 2, BFloat16(value));
  Descriptor(tensor.file, O_WRONLY).write_at(tensor.offset + row.value_or(0) * bytes, std::as_bytes(std::span(values)));
}

void Project::cut_after(int step, std::string_view run) const {
  fs::remove(folder / run / "summary.json");
  fs::remove_all(folder / run / "drafter");
  for (const auto& entry : fs::directory_iterator(folder / run / "checkpoints")) {
    if (entry.path() > checkpoint(step, run)) fs::remove_all(entry);
  }
}

}  // namespace draftsmith::testing
