#pragma once

#include "eval/evaluation.h"

namespace draftsmith {

// Measures greedy drafts where the target cannot decode on the device. The target streams its layers and prefills the
// data's own answers. The drafter then goes through each answer as in decoding, with the hidden states of that prefill,
// and a draft token is accepted if it is the answer's.
class PrefillTrials {
 public:
  // Loads the target, with as few streamed layers as leave room for each of the proposers.
  PrefillTrials(Device& device, const Evaluation::Inputs& inputs, const std::optional<TargetCheckpoint>& checkpoint,
                const Precision& precision, std::span<const MakeProposer> proposers, Log& log);

  std::vector<Trial> run(Proposer& proposer, const std::string& name, const std::vector<int32_t>& counts);
  // Returns the share of the answers' tokens that are the target's first choice.
  double first_choice_share() const { return first_choice_share_; }

 private:
  std::span<const Prompt> prompts_;
  Log& log_;
  int64_t batch_rows_;
  std::unique_ptr<Target> target_;
  double first_choice_share_ = 0;
};

}  // namespace draftsmith
