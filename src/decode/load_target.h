#pragma once

#include "decode/chat_model.h"

namespace draftsmith {

// Returns false if the device has no room to decode even short texts in the precision of this name. Offloading is of no
// use there, since every token would wait for the whole transfer.
bool can_decode(Device& device, std::string_view name, const TargetConfig& config,
                std::span<const MakeProposer> proposers);
// Returns the precision of that name or, for auto, the one that takes the least memory.
Precision smallest_decoding_precision(const Device& device, std::string_view name, const TargetConfig& config);

// Returns the precision that a server would use: BF16, or FP8 weights if BF16 does not fit. Throws UserError if the
// device cannot hold the target, the largest of `proposers` and a sequence of `length` tokens.
Precision choose_decoding_precision(Device& device, std::string_view name, const TargetConfig& config,
                                    std::span<const MakeProposer> proposers, int64_t length,
                                    std::string_view length_flag = "--max-length");

// Returns the longest sequence, of `length` times a power of two, that the device holds beside the target and the
// proposer, which may be null.
int64_t longest_decoding_length(Device& device, const Precision& precision, const TargetConfig& config,
                                const MakeProposer& proposer, int64_t length);

// Loads the target with all its layers, or gives it random weights if there is no checkpoint.
std::unique_ptr<Target> load_whole_target(Device& device, const DecodeSettings& settings, const TargetConfig& config,
                                          const std::optional<TargetCheckpoint>& checkpoint, const Precision& precision,
                                          Log& log);

// Downloads the weights if need be, and reads their headers. Returns nothing with --random-weights.
std::optional<TargetCheckpoint> open_target_weights(const TargetSettings& settings, const TargetConfig& config,
                                                    const HubSettings& hub, Log& log);

}  // namespace draftsmith
