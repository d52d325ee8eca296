#pragma once

#include <nlohmann/json.hpp>

#include "core/json.h"
#include "support/process.h"

namespace draftsmith::testing {

template <typename... Parts>
auto Says(const Parts&... parts) {
  return ::testing::AllOf(::testing::HasSubstr(parts)...);
}

// Matches an Outcome by its status and by parts of its log.
template <typename... Parts>
auto Ends(int status, const Parts&... parts) {
  return ::testing::AllOf(::testing::Field("status", &Outcome::status, status),
                          ::testing::Field("log", &Outcome::log, ::testing::HasSubstr(parts))...);
}
std::ostream& operator<<(std::ostream& out, const Outcome& outcome);

// Returns the flags of the DFlash paper's method. Unlike --recipe paper, they leave the learning rate, the noise and
// the anchor rate at their defaults.
inline Words paper_method() { return {"--optimizer", "adamw", "--slot-weights", "decay"}; }

// Two runs that differ only by rounding drift apart by a random amount. A run may drift this many times as far as its
// control run does.
inline constexpr double kControlFactor = 4;

// Sets up a user's folder, with a tiny model from the fixtures and 24 conversations.
class Project {
 public:
  explicit Project(std::string_view model = "qwen3_5");

  std::filesystem::path target() const { return folder / "target"; }
  std::filesystem::path checkpoint(int step, std::string_view run = "run") const;
  std::filesystem::path weights_file(std::string_view run = "run") const {
    return folder / run / "drafter" / "model.safetensors";
  }
  std::string weights(std::string_view run = "run") const;
  // Returns the tensors whose names start with `prefix`, from all parts of a checkpoint, concatenated.
  std::vector<float> state(int step, std::string_view run, std::string_view prefix = "") const;
  std::vector<Json> metrics(std::string_view run = "run") const;
  int64_t steps_recorded(std::string_view run = "run") const;

  // Returns arguments for three steps on the CPU, unless `more` overrides them. The target is random, so the target
  // check is off unless `checks_target` is set.
  Words train_arguments(Words more = {}, std::string_view run = "run") const;
  Words train_command(const Words& more = {}, std::string_view run = "run") const;
  // These two functions run the command in the test's own process.
  Outcome call(const Words& arguments) const;
  Outcome train(const Words& more = {}, std::string_view run = "run") const { return call(train_arguments(more, run)); }

  // Returns the arguments with the flags of `advice` given, in place of any earlier values.
  static Words with_flags(Words arguments, const Words& advice);

  // Stores the target in the hub's cache as the main revision of acme/tiny, at a commit of 40 times `digit`.
  void publish_target(char digit) const;
  void edit(std::string_view file, const std::string& pointer, const Json& value) const;
  // Sets one row of a target's tensor to `value`, or every row if `row` is empty.
  void set_weights(const std::string& name_end, float value, std::optional<int64_t> row = {}) const;
  // Makes a finished run look as if it was killed just after the checkpoint of `step`. Its metrics are left unchanged.
  void cut_after(int step, std::string_view run = "run") const;

  template <typename... Parts>
  void expect_refusal(const Words& flags, const Parts&... parts) const {
    EXPECT_THAT(train(flags), Ends(2, "remedy: ", parts...));
    EXPECT_FALSE(std::filesystem::exists(folder / "run"));
  }

  TempFolder folder;
  bool checks_target = false;
};

}  // namespace draftsmith::testing
