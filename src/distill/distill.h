#pragma once

#include "distill/request.h"

namespace draftsmith {

struct DistillOutput {
  int status = 0;
  std::string text;  // empty if training was stopped or has failed, and has said so
  std::string json;  // empty if a rank has failed, and has said why
};

// Runs or resumes the whole job: regenerate, train, export and eval. With --dry-run it only plans them.
DistillOutput distill(const DistillRequest& request);

}  // namespace draftsmith
