#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/json.h"

namespace draftsmith {

// Describes one setting of a command. Its flag, its TOML key, its line of help, its line in config.toml and its part in
// resuming all come from this row. The row points to the field that holds the value, so it must not outlive that field.
struct Setting {
  template <typename... T>
  using PointerToOneOf = std::variant<T*...>;
  using Field = PointerToOneOf<bool, int, int64_t, uint64_t, float, double, std::string, std::filesystem::path,
                               std::optional<int32_t>, std::optional<int64_t>, std::optional<float>,
                               std::optional<double>, std::optional<std::string>, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>, std::vector<std::filesystem::path>>;
  using Value = std::variant<double, std::string>;

  // Says what happens if a stopped run is resumed with another value.
  enum class OnResume : uint8_t {
    kNotStored,   // The setting applies only to this invocation, and is not in config.toml.
    kFree,        // It is in config.toml, and may change.
    kChangeable,  // It is also in the run's identity, and may change only with --allow-change.
    kFixed,       // It is also in the run's identity, and may not change.
  };
  // Says how the command line spells the value.
  enum class Syntax : uint8_t {
    kPlain,       // A list takes all the words that follow its flag.
    kCommaList,   // A list also splits at commas.
    kOnePerFlag,  // A list takes one word each time that its flag is given.
    kByteSize,    // The unit is GB, unless another follows the number.
    kPositional,
  };
  enum class Source : uint8_t { kDefault, kConfigFile, kCommandLine };

  static constexpr int64_t kAuto = -1;

  // The flag has no leading dashes. A switch whose flag starts with "no-" clears its field.
  std::string flag;
  Field field;
  // Help shows the field's value as the default, unless this text ends with a default of its own in brackets.
  std::string help;
  std::string group;

  Syntax syntax = Syntax::kPlain;
  bool is_required = false;
  std::vector<std::pair<double, double>> ranges;  // A number must lie in one of them.
  std::vector<std::string> choices;
  bool takes_auto = false;  // A number may be given as the word "auto", which its field holds as kAuto.
  std::vector<std::string> excluded_flags;
  std::vector<std::string> needed_flags;
  std::map<std::string, Value> by_recipe;

  OnResume on_resume = OnResume::kNotStored;
  // The identity holds a fingerprint of what the setting names, so that its files can be moved.
  bool is_compared_by_content = false;
  // An identity omits the setting when it has this value, which matches runs from before the setting existed.
  std::optional<std::string> implied_value;
  // If the setting is not given, a resumed run takes its earlier value rather than the current default.
  bool is_inherited = false;

  // A setting that another one overrides is left out of config.toml and the identity.
  bool is_overridden = false;

  Source source = Source::kDefault;

  Setting& spelled(Syntax how);
  Setting& required();
  Setting& between(double min_value, double max_value);
  Setting& one_of(std::vector<std::string> words);
  Setting& or_auto();
  Setting& excludes(std::vector<std::string> flags);
  Setting& needs(std::string other_flag);
  Setting& in_recipe(const std::string& recipe, Value its_value);
  Setting& resume(OnResume rule);
  Setting& by_content();
  Setting& implied(std::string text);
  Setting& inherited();
  Setting& stored_if(bool applies);

  bool is_negated() const { return flag.starts_with("no-"); }
  // Returns the field's value as --config takes it, or null if the field is empty.
  Json value() const;
};

// An identity holds the settings that decide a run's result, as text, by flag.
using Identity = std::map<std::string, std::string>;

// Holds all the settings of one command, in the order of its help.
class SettingTable {
 public:
  // Sets the heading in the help under which the following rows stand.
  void start_group(std::string heading) { group_ = std::move(heading); }
  Setting& add(std::string flag, Setting::Field field, std::string help);

  std::deque<Setting>& rows() { return rows_; }
  const std::deque<Setting>& rows() const { return rows_; }
  Setting& at(std::string_view flag);
  // Adds a row of another command, for a setting that both have.
  Setting& add(Setting row);

  // Gives each setting that is still at its default the recipe's value, if the recipe has one for it.
  void apply_recipe(const std::string& recipe);
  // Gives each inherited setting that is still empty the value that it had in the earlier run.
  void inherit_from(const Identity& earlier);

  // Returns what config.toml holds, by flag.
  Json stored_values() const;
  // Returns the identity, by flag. An entry of `stand_ins` replaces its setting's value, and is the only source for a
  // setting that is compared by content.
  Json identity_values(const Json& stand_ins) const;
  // Returns the identity with the implied value of each setting that it leaves out.
  Identity with_implied_values(Identity identity) const;
  // Returns the flags that --allow-change takes.
  std::vector<std::string> changeable_flags() const;

 private:
  std::string group_ = "Options";
  std::deque<Setting> rows_;
};

// Returns a value as an Identity holds it: a string as it is, and anything else as JSON.
std::string setting_text(const Json& value);

}  // namespace draftsmith
