#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/files.h"

namespace draftsmith::testing {

using Words = std::vector<std::string>;
Words operator+(Words first, const Words& second);

struct Outcome {
  int status = 0;  // as a shell gives it: 128 more than the number of a signal
  std::string out;
  std::string log;
};

// The built program, under $DRAFTSMITH_BIN when the tests run away from the build.
std::filesystem::path program();
// The start of a command that runs on so many ranks.
Words mpirun(int ranks);

// A command that runs beside the test, and no longer than the test needs it.
class Process {
 public:
  explicit Process(const Words& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Returns false if the process ends first.
  bool runs_until(const std::function<bool()>& condition);
  void signal(int number) const;
  Outcome wait();

 private:
  TempFolder output_;
  pid_t id_;
  std::optional<int> status_;
};

// A zombie is not.
bool is_alive(pid_t process);

}  // namespace draftsmith::testing
