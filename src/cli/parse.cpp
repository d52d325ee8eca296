// This is the only file that includes CLI11, which is slow to compile.
#include "cli/parse.h"

#include <CLI/CLI.hpp>
#include <format>
#include <mutex>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/help.h"
#include "cli/values.h"
#include "core/error.h"
#include "io/files.h"
#include "io/saved_text.h"

namespace draftsmith::cli {
namespace {

CLI::Option* bind_field(CLI::App& app, const Setting& setting) {
  const std::string name = (setting.syntax == Setting::Syntax::kPositional ? "" : "--") + setting.flag;
  const auto add = [&]<typename T>(T* field) {
    if constexpr (std::is_same_v<T, bool>) {
      return app.add_flag((setting.is_negated() ? "!" : "") + name, *field);
    } else {
      return app.add_option(name, *field);
    }
  };
  CLI::Option* option = std::visit(add, setting.field)->required(setting.is_required);
  if (setting.syntax == Setting::Syntax::kCommaList) option->delimiter(',');
  if (setting.syntax == Setting::Syntax::kOnePerFlag) option->allow_extra_args(false);
  return option;
}

// CLI11 would take a comment inside a multi-line array for an item.
std::string without_comments_in_arrays(std::string_view text) {
  std::string kept;
  char quote = 0;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (quote == 0 && c == '#') {
      const std::string_view comment = text.substr(at, text.find('\n', at) - at);
      if (depth <= 0) kept += comment;
      at += comment.size() - 1;
      continue;
    }
    kept += c;
    if (quote == '"' && c == '\\' && at + 1 < text.size()) {
      kept += text[++at];
    } else if (quote != 0) {
      if (c == quote || c == '\n') quote = 0;
    } else if (c == '"' || c == '\'') {
      quote = c;
    } else if (c == '[' || c == ']') {
      depth += c == '[' ? 1 : -1;
    }
  }
  return kept;
}

// CLI11 reads only UTF-8 without a byte order mark, so this reads the file again in the ways that editors save it.
class ConfigFile final : public CLI::ConfigTOML {
 public:
  using Items = std::vector<CLI::ConfigItem>;

  // `inspect` is called once the command line has been parsed, and may remove items.
  ConfigFile(const CLI::Option& flag, std::function<void(const std::string&, Items&)> inspect)
      : flag_(flag), inspect_(std::move(inspect)) {}

 private:
  Items from_config(std::istream& input) const override {
    const std::string& file = flag_.results().back();
    std::string text = std::filesystem::is_regular_file(file) ? read_saved_text(file)
                                                              : std::string(std::istreambuf_iterator<char>(input), {});
    std::ranges::replace(text, '\r', '\n');
    std::istringstream clean(without_comments_in_arrays(text));
    Items found = CLI::ConfigTOML::from_config(clean);
    inspect_(file, found);
    return found;
  }

  const CLI::Option& flag_;
  std::function<void(const std::string&, Items&)> inspect_;
};

bool has_flag(const SettingTable& table, const std::string& flag) {
  return std::ranges::count(table.rows(), flag, &Setting::flag) > 0;
}

// Parses one command line into a table's fields.
class Parser {
 public:
  Parser(const Usage& usage, SettingTable& table)
      : usage_(usage), offered_(table), app_("", std::format("draftsmith {}", usage.command)) {
    offered_.add("json", &output_.json, "Print one JSON object on standard output");
    if (usage.config != Usage::Config::kNone) {
      offered_.add("config", &output_.config_file,
                   "A TOML file of flags, such as `lr = 1e-3`; the command line overrides it");
      app_.config_formatter(
          std::make_shared<ConfigFile>(*app_.set_config("--config"), std::bind_front(&Parser::inspect_config, this)));
    }
    offered_.add("help", &wants_help_, "Print the main flags, and stop");
    offered_.add("help-all", &wants_help_, "Print every flag, and stop");
    app_.set_help_all_flag("--help-all");
    app_.add_flag("--json", output_.json);
    for (Setting& setting : table.rows()) {
      CLI::Option* option = options_.emplace_back(&setting, bind_field(app_, setting)).second;
      option->transform(
          [this, &setting](const std::string& text) { return checked_value(setting, text, place_of(setting)); });
    }
    for (const auto& [setting, option] : options_) {
      for (const std::string& other : setting->excluded_flags) option->excludes("--" + other);
      for (const std::string& other : setting->needed_flags) option->needs("--" + other);
    }
  }

  std::optional<Output> run(Arguments arguments, std::ostream& out) {
    const bool as_json = std::ranges::count(arguments, "--json") > 0;
    const std::string help = short_help(usage_, offered_);
    const std::string all_help = as_json ? json_text(help_json(usage_, offered_)) + '\n' : full_help(usage_, offered_);
    try {
      app_.parse(std::vector(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::CallForHelp&) {
      out << help;
      return std::nullopt;
    } catch (const CLI::CallForAllHelp&) {
      out << all_help;
      return std::nullopt;
    } catch (const CLI::ParseError& error) {
      // A mistyped flag is named first, since it is the likely cause of any other complaint.
      if (app_.remaining_size() > 0) refuse_word(app_.remaining().front());
      std::string problem = error.what();
      if (problem.ends_with(" missing")) problem = problem.substr(0, problem.find(':')) + " needs a value";
      throw UserError(app_.get_name(), problem, see_help());
    }
    note_sources();
    return output_;
  }

 private:
  std::string see_help() const { return std::format("see `{} --help-all`", app_.get_name()); }

  std::string place_of(const Setting& setting) const {
    if (!output_.config_file.empty() && setting.source != Setting::Source::kCommandLine)
      return std::format("{}: {}", output_.config_file.string(), setting.flag);
    return setting.syntax == Setting::Syntax::kPositional ? app_.get_name() : "--" + setting.flag;
  }

  [[noreturn]] void refuse_word(const std::string& word) const {
    if (!word.starts_with('-'))
      throw UserError(app_.get_name(), std::format("'{}' follows no flag that takes it", word), see_help());
    const std::string flag = word.substr(0, word.find('='));
    const std::string nearest = nearest_flag(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())), offered_);
    throw UserError(app_.get_name(), std::format("has no flag {}", flag),
                    nearest.empty() ? see_help() : std::format("write --{}, or {}", nearest, see_help()));
  }

  void note_sources() {
    const auto source = output_.config_file.empty() ? Setting::Source::kCommandLine : Setting::Source::kConfigFile;
    for (const auto& [setting, option] : options_) {
      if (setting->source == Setting::Source::kDefault && option->count() > 0) setting->source = source;
    }
  }

  // A flag on the command line overrides the file's value for any flag that it excludes.
  bool is_overridden(const std::string& flag) const {
    const CLI::Option* option = app_.get_option_no_throw("--" + flag);
    return option != nullptr &&
           std::ranges::any_of(option->get_excludes(), [](const CLI::Option* other) { return other->count() > 0; });
  }

  void inspect_config(const std::string& file, ConfigFile::Items& items) {
    note_sources();
    output_.config_file = file;
    TrainSettings unused;
    const SettingTable of_train = usage_.config == Usage::Config::kSharedWithTrain ? table_of(unused) : SettingTable();
    for (const CLI::ConfigItem& item : items) {
      if (item.fullname().find_first_of(": ") != std::string::npos)
        throw UserError(file, std::format("'{}' is not in the form `flag = value`", item.fullname()),
                        "write it as TOML, such as `lr = 1e-3`");
      if (!item.parents.empty())
        throw UserError(file,
                        std::format("has the section [{}], but every key belongs at the top", item.parents.front()),
                        "delete the section's name, and keep its keys");
      const CLI::Option* option = app_.get_option_no_throw("--" + item.name);
      if (option != nullptr && option->get_items_expected_max() == 1 && item.inputs.size() > 1)
        throw UserError(file, std::format("{} takes one value, but has {}", item.name, join(item.inputs, " and ")),
                        "give the key once, and write decimals with a point");
      if (has_flag(offered_, item.name) || has_flag(of_train, item.name)) continue;
      std::string nearest = nearest_flag(item.name, offered_);
      if (nearest.empty() && !of_train.rows().empty()) nearest = nearest_flag(item.name, of_train);
      throw UserError(file, std::format("the key '{}' is not a flag of `{}`", item.name, app_.get_name()),
                      nearest.empty()
                          ? "write each line as `flag = value`, without dashes before the flag; " + see_help()
                          : std::format("write `{}`, or {}", nearest, see_help()));
    }
    std::erase_if(
        items, [&](const CLI::ConfigItem& item) { return !has_flag(offered_, item.name) || is_overridden(item.name); });
  }

  const Usage& usage_;
  SettingTable offered_;  // the table, with the flags that every command has
  CLI::App app_;
  std::vector<std::pair<Setting*, CLI::Option*>> options_;
  Output output_;
  bool wants_help_ = false;
};

}  // namespace

std::optional<Output> parse(const Usage& usage, SettingTable& table, Arguments arguments, std::ostream& out) {
  // Parsing is serialised because CLI11 reports a bad flag through errno. Waiting for another thread to initialise
  // CLI11's static variables can also set errno.
  static std::mutex parsing;
  const std::scoped_lock lock(parsing);
  return Parser(usage, table).run(arguments, out);
}

}  // namespace draftsmith::cli
