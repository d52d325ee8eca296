#include "distill/servers.h"

#include <algorithm>
#include <array>
#include <format>
#include <ranges>

#include "job/job.h"

namespace draftsmith {
namespace {

struct KnownServer {
  std::string_view name;
  ServingCommand (*command)(const ServedTarget& target, const Speculation& speculation);
  const char* ending;
};
constexpr std::array kKnownServers{KnownServer{"vllm", vllm_command, ""}, KnownServer{"sglang", sglang_command, ""},
                                   KnownServer{"llama.cpp", llama_cpp_command, ".gguf"}};

int64_t count_able(const std::vector<ServingCommand>& commands) {
  return std::ranges::count_if(commands, [](const ServingCommand& one) { return !one.command.empty(); });
}

}  // namespace

std::vector<ServingCommand> commands_for_servers(const DistillSettings& settings, const TargetConfig& target,
                                                 const Speculation& speculation) {
  std::vector<ServingCommand> commands;
  for (const KnownServer& server : kKnownServers) {
    if (!settings.server.empty() && settings.server != server.name) continue;
    Speculation own = speculation;
    own.drafter += server.ending;
    commands.push_back(server.command({settings.train.target, target, !settings.train.adapter.empty()}, own));
  }
  return commands;
}

bool keep_to_servers(CommandLine& line, const DistillRequest& request, const TargetConfig& target, bool may_change) {
  const DistillSettings& settings = request.settings;
  Log& log = request.context.log;
  const auto commands_with = [&](CommandLine tried) {
    const auto train = request.parse<TrainSettings>(tried.set("data", {"unused"}).set("out", {"unused"}));
    return commands_for_servers(settings, target,
                                Speculation::of("", Job::read_configs(train, request.context.hub, log).drafter));
  };
  std::vector<ServingCommand> commands = commands_with(line);
  const bool had_arch = line.has("arch");
  if (may_change && count_able(commands) < std::ssize(commands) && !had_arch && settings.train.init.empty()) {
    if (std::vector<ServingCommand> plain = commands_with(CommandLine(line).set("arch", {"dflash"}));
        count_able(plain) > count_able(commands)) {
      const auto unable = std::ranges::find(commands | std::views::reverse, "", &ServingCommand::command);
      log.info(std::format("the drafter is a plain DFlash, since {}", unable->notes.back()));
      line.set("arch", {"dflash"});
      commands = std::move(plain);
    }
  }
  for (const auto& [server, command, notes] : commands) {
    if (!command.empty()) {
      log.info(std::format("server: {} {}", server, notes.front()));
    } else if (settings.server.empty()) {
      log.warn(std::format("{} {}", server, join(notes, " ")));
    } else {
      throw UserError("--server", std::format("{} {}", server, join(notes, " ")),
                      "leave out --server, to see which servers can");
    }
  }
  return !had_arch && line.has("arch");
}

}  // namespace draftsmith
