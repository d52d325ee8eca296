#include "core/random.h"
#include "doctor/scenarios.h"
#include "ops/unpack.h"

namespace draftsmith::doctor {

Scenario unpacking(int64_t cols) {
  return [=](Workbench& w) {
    using enum ops::CodedRows::Kind;
    constexpr int64_t kRows = 44;
    constexpr int64_t kGroups = 7;
    const auto draw_integers = [&](int64_t count, uint64_t below) {
      std::vector<int32_t> values(count);
      for (int64_t i = 0; i < count; ++i) values[i] = static_cast<int32_t>(mix(count + i) % below);
      return w.table(values);
    };
    for (const ops::CodedRows::Kind kind : {kInt4, kInt8, kFloat4}) {
      const ops::Unpack op{{.kind = kind,
                            .rows = kRows,
                            .cols = cols,
                            .groups = kGroups,
                            .codes = draw_integers(kRows * cols / 4, INT32_MAX).row<uint8_t>(),
                            .group_of = draw_integers(cols, kGroups).row<int32_t>(),
                            .group_bytes = draw_integers(kRows * kGroups / 4, INT32_MAX).row<uint8_t>(),
                            .scales = w.table(w.draw(kRows * kGroups)).row<float>(),
                            .column_scales = kind == kFloat4 ? w.norm_weight(cols).row<float>() : nullptr},
                           w.output(kRows, cols)};
      w.run(op);
      w.expect("out", op.out, kOneRounding);
    }
  };
}

}  // namespace draftsmith::doctor
