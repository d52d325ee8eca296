#include <nlohmann/json.hpp>

#include "cli/flags.h"
#include "train/run.h"

namespace draftsmith::cli {

void run_train(Arguments arguments, const Console& console) {
  const std::optional<TrainFlags> flags = TrainFlags::parse(arguments, console.out);
  if (!flags) return;
  const std::unique_ptr<Device> device = open_machine(flags->settings.machine, console);
  const RunSummary summary = train_drafter(flags->settings, *device, console.hub, console.log);
  if (!flags->json) return;
  const std::optional<Evaluator::Result>& held_out = summary.last_step.held_out;
  const Json result = {{"steps", summary.last_step.step},
                       {"loss", summary.last_step.result.loss},
                       {"eval_loss", held_out ? Json(held_out->loss) : Json()},
                       {"eval_acceptance_length", held_out ? Json(held_out->acceptance_length) : Json()},
                       {"tokens_per_second", summary.tokens_per_second},
                       {"load_s", summary.load_seconds},
                       {"first_step_s", summary.first_step_seconds},
                       {"device", device->description()},
                       {"drafter", summary.drafter}};
  console.out << result.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace draftsmith::cli
