#pragma once

#include <filesystem>
#include <fstream>
#include <optional>

#include "train/evaluation.h"
#include "train/job.h"
#include "train/trainer.h"

namespace draftsmith {

struct StepMetrics {
  int64_t step = 0;
  int64_t epoch = 0;
  int64_t tokens = 0;
  double seconds = 0;
  float learning_rate = 0;
  Trainer::StepResult result;
  std::optional<Evaluator::Result> held_out;
};

// What a run leaves on disk.
class RunFolder {
 public:
  // Refuses a folder that holds a drafter already. Writes nothing.
  explicit RunFolder(std::filesystem::path folder);

  // Writes config.toml, which --config takes to repeat the run, and starts metrics.jsonl.
  void start(const TrainSettings& settings, const Job& job);
  void record(const StepMetrics& metrics);
  std::filesystem::path drafter() const { return folder_ / "drafter"; }

 private:
  std::filesystem::path folder_;
  std::ofstream metrics_;
};

}  // namespace draftsmith
