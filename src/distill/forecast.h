#pragma once

#include "decode/chat_model.h"
#include "distill/request.h"
#include "distill/survey.h"

namespace draftsmith {

// Gives the sizes of the evaluation, which depend on the kind of device.
struct VerdictSizes {
  int64_t prompts;
  int64_t new_tokens;
  std::vector<std::string> loads;

  static VerdictSizes of(const DistillSettings& settings, bool on_gpu);
};

// Estimates the stages before any weight is read, from a sample of the rows and the device's rates.
struct Forecast {
  struct Stage {
    std::string name;
    std::string work;
    double seconds = 0;
    double device_bytes = 0;  // the least that it needs
    double disk_bytes = 0;
  };

  Stage data{"data"};
  Stage regenerate{"regenerate"};
  Stage train{"train"};
  Stage eval{"eval"};
  bool can_decode = true;
  std::string whose_rates;

  // `regenerates` has a value for each group. `train_line` needs no --data or --out. Throws UserError if training
  // cannot fit, so that this is known before any answer is made.
  static Forecast make(Device& device, const DistillRequest& request, const ChatModel& model, const DataSurvey& survey,
                       const std::vector<bool>& regenerates, CommandLine train_line);
};

}  // namespace draftsmith
