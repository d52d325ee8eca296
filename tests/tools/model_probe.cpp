// Writes what the models compute to safetensors files, for the conformance checks to compare with PyTorch.
//   model_probe taps      --target DIR --batch FILE --taps 1,3   --device D --precision P --out FILE
//   model_probe gradients --target DIR --batch FILE --drafter DIR --device D --precision P --out FILE
//   model_probe weights   --target DIR --out FILE
//   model_probe batches   FLAGS OF draftsmith train
//   model_probe evaluate  FLAGS OF draftsmith train, whose run has ended; prints the held-out loss and acceptance
//   length
#include <format>
#include <iostream>
#include <sstream>

#include "backend/open_device.h"
#include "cli/parse.h"
#include "features/online_features.h"
#include "job/batch_schedule.h"
#include "model/drafter/files.h"
#include "support/cases.h"
#include "train/trainer.h"
#include "train/validation.h"

namespace draftsmith::testing {
namespace {

template <typename T>
TensorToWrite stored(std::string name, std::vector<T> values, std::vector<int64_t> shape = {}) {
  if (shape.empty()) shape = {std::ssize(values)};
  return {std::move(name), std::is_same_v<T, float> ? DType::kF32 : DType::kI32, std::move(shape),
          [values = std::move(values)] {
            const auto bytes = std::as_bytes(std::span(values));
            return std::vector(bytes.begin(), bytes.end());
          }};
}

void write_model_results(const std::string& command, cli::Arguments arguments, Log& log) {
  std::map<std::string, std::string> flags;
  for (size_t i = 0; i + 1 < arguments.size(); i += 2) flags[arguments[i]] = arguments[i + 1];
  std::vector<TensorToWrite> tensors;
  if (command == "weights") {
    for (auto& [name, values] : loaded_weights(flags.at("--target")))
      tensors.push_back(stored(name, std::move(values)));
    return write_safetensors(flags.at("--out"), tensors);
  }
  const auto device = open_device(flags.at("--device"), log, {.portable = flags["--kernels"] == "portable"});
  const Precision precision = Precision::named(flags.at("--precision"), *device);
  const Batch batch = read_batch(TensorFiles::open_file(flags.at("--batch")));
  if (command == "taps") {
    std::vector<int64_t> taps;
    std::istringstream list(flags.at("--taps"));
    for (std::string tap; std::getline(list, tap, ',');) taps.push_back(std::stoll(tap));
    std::vector<float> states = tapped_states(*device, precision, flags.at("--target"), taps, batch);
    const int64_t width = std::ssize(states) / batch.rows();
    tensors.push_back(stored("features", std::move(states), {batch.rows(), width}));
  } else {
    DS_CHECK(command == "gradients");
    const Gradients result =
        drafter_gradients(*device, precision, flags.at("--target"), flags.at("--drafter"), {&batch, 1});
    tensors.push_back(stored<float>("loss", {result.loss}));
    for (const auto& [name, values] : result.by_name)
      tensors.push_back(stored("grad." + name, values, result.shapes.at(name)));
  }
  write_safetensors(flags.at("--out"), tensors);
}

Job read_job(const TrainSettings& settings, Log& log) {
  const HubSettings hub = HubSettings::from_environment();
  Job job = Job::read_configs(settings, hub, log);
  job.open_weights(settings, hub, log);
  job.read_data(settings, hub, log);
  return job;
}

void write_batches(const TrainSettings& settings, Log& log) {
  const auto device = open_device("cpu", log);
  const Job job = read_job(settings, log);
  DrafterParameters drafter(*device, job.drafter, Precision::named("fp32", *device));
  drafter.randomise(settings.machine.seed);
  export_drafter(drafter, settings.out / "initial");

  const BatchPlan plan(job.samples.train, job.batching(settings, {job.batch_tokens}));
  std::vector<TensorToWrite> tensors;
  for (int64_t step = 1; step <= plan.steps(); ++step) {
    const Batch batch = plan.micro_batches(step - 1).front();
    const std::string prefix = std::format("step.{}.", step);
    tensors.push_back(stored(prefix + "tokens", batch.tokens));
    tensors.push_back(stored(prefix + "document_offsets", batch.document_offsets));
    tensors.push_back(stored<int32_t>(prefix + "supervised", {batch.loss_mask.begin(), batch.loss_mask.end()}));
    tensors.push_back(stored(prefix + "anchors", batch.anchors));
    tensors.push_back(
        stored<float>(prefix + "learning_rate", {settings.schedule.rate_at(step, plan.steps(), job.learning_rate)}));
  }
  write_safetensors(settings.out / "batches.safetensors", tensors);
}

void print_evaluation(const TrainSettings& settings, Log& log) {
  const auto device = open_device(settings.machine.device, log);
  const Job job = read_job(settings, log);
  const Precision precision = Precision::choose(settings.machine.precision, *device, job.target);
  Target target(*device, job.target, precision, {job.drafter.taps});
  OnlineFeatures features(target, {job.drafter.taps});
  target.load(job.weights.value(), log);
  DrafterParameters drafter(*device, job.drafter, precision);
  drafter.load(settings.out / "drafter", log);
  const BatchSchedule schedule(settings, job, {job.batch_tokens});
  Communicator alone(*device);
  device->reserve_arena(
      device
          ->measure([&] {
            Trainer(features, target.embedding_and_head(), drafter, alone, {}).run_largest_step(schedule.bounds());
          })
          .arena_bytes);
  const Validator::Result result =
      Validator(features, target.embedding_and_head(), drafter, alone, schedule.bounds().anchors)
          .evaluate(schedule.held_out());
  std::cout << std::format("{} {}\n", result.loss, result.acceptance_length);
}

}  // namespace
}  // namespace draftsmith::testing

int main(int argc, char** argv) try {
  using namespace draftsmith;
  DS_CHECK(argc > 1);
  Log log(std::cerr);
  const std::string command = argv[1];
  const std::vector<std::string> arguments(argv + 2, argv + argc);
  StopRequest stop;
  if (command != "batches" && command != "evaluate") {
    testing::write_model_results(command, arguments, log);
  } else if (TrainSettings settings; cli::parse_train(settings, arguments, {{log, {}, {}, stop}, std::cout})) {
    settings.cache = settings.out;
    (command == "batches" ? testing::write_batches : testing::print_evaluation)(settings, log);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
