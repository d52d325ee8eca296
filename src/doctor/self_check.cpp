#include "doctor/self_check.h"

#include <format>
#include <fstream>

#include "core/stopwatch.h"
#include "io/digest.h"
#include "io/files.h"
#include "io/library.h"

namespace draftsmith::doctor {
namespace {

// The device's description has its index and its set of kernels, and its tuning key has the version of cuBLASLt.
std::string self_check_key(Device& device, KernelUse use) {
  const std::filesystem::path module = library_folder() / "libdraftsmith_cuda.so";
  return digest(std::format("{}\n{}\n{}\n{} {} {}", device.description(), device.tuning_choices().machine,
                            is_present(module) ? digest(read_text_file(module)) : "", use.training, use.fp8,
                            use.rare_kernels));
}

}  // namespace

void self_check(Device& device, KernelUse use, const std::filesystem::path& cache, Log& log) {
  const std::filesystem::path passed = cache.empty() ? cache : cache / "self-check" / self_check_key(device, use);
  if (is_present(passed)) return;
  const Stopwatch watch;
  std::string faults;
  for (const Finding& finding : examine_kernels(device, use)) {
    if (finding.verdict == Finding::Verdict::kFault)
      faults += std::format("\n    {}: {}", finding.subject, finding.text);
  }
  if (!faults.empty()) {
    throw UserError(device.description(), "these kernels do not match the CPU's reference:" + faults,
                    "use another GPU, and report this with the output of `draftsmith doctor`; --self-check off goes "
                    "on, with results that may be wrong");
  }
  log.info(std::format("self-check: the kernels match the CPU's reference ({:.1f} s)", watch.seconds()));
  // A cache that cannot be written only means checking again.
  std::error_code ignored;
  std::filesystem::create_directories(passed.parent_path(), ignored);
  const std::ofstream marker(passed);
}

}  // namespace draftsmith::doctor
