#include <zlib.h>
#include <zstd.h>

#include <format>
#include <nlohmann/json.hpp>
#include <sstream>

#include "data/data_files.h"
#include "data/rows.h"
#include "io/files.h"
#include "support/files.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith::testing {
namespace {

std::string gzipped(const std::string& text) {
  const TempFolder folder;
  gzFile file = gzopen((folder / "a").c_str(), "wb");
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  return read_text_file(folder / "a");
}

std::string zstd_packed(const std::string& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

template <typename Unit>
std::string wide(const std::basic_string<Unit>& text, bool big_endian = false) {
  std::string bytes(reinterpret_cast<const char*>(text.data()), text.size() * sizeof(Unit));
  for (auto unit = bytes.begin(); big_endian && unit != bytes.end(); unit += sizeof(Unit))
    std::reverse(unit, unit + sizeof(Unit));
  return bytes;
}

// Returns each row's field `a`, or the cause and detail of the row's error.
std::vector<std::string> values_in(std::string_view bytes, std::string_view name = "rows") {
  const TempFolder folder;
  std::vector<std::string> values;
  Rows rows({folder.write(name, bytes)});
  while (const std::optional<Row> row = rows.next()) {
    if (const auto skip = catch_skip([&] { values.push_back(to_text(row->parse()["a"])); }))
      values.push_back(skip->cause + ": " + skip->what());
  }
  return values;
}

std::string numbered_rows(int first, int end) {
  std::string text;
  for (int number = first; number < end; ++number) text += std::format("{{\"a\": {}}}\n", number);
  return text;
}

TEST(RowFiles, CompressedInSeveralPartsGiveThePlainRows) {
  const std::string text = numbered_rows(0, 40000);
  const std::vector<std::string> plain = values_in(text);
  ASSERT_EQ(plain.size(), 40000U);
  for (const auto pack : {gzipped, zstd_packed})
    EXPECT_TRUE(values_in(pack(text.substr(0, 200001)) + pack("") + pack(text.substr(200001))) == plain);
  EXPECT_TRUE(values_in(gzipped(text) + std::string(999, '\0')) == plain);
  EXPECT_THAT(values_in(gzipped("[{\"a\": 1},\n{\"a\": 2}]")), ::testing::ElementsAre("1", "2"));
}

TEST(RowFiles, CutAnywhereKeepTheirWholeRowsAndSaySo) {
  for (const auto pack : {gzipped, zstd_packed}) {
    const std::string first = pack(numbered_rows(0, 3));
    const std::string both = first + pack(numbered_rows(3, 30));
    for (size_t size = first.size() + 1; size < both.size(); ++size) {
      const std::vector<std::string> values = values_in(both.substr(0, size));
      ASSERT_GE(values.size(), 4U) << size;
      for (size_t row = 0; row + 1 < values.size(); ++row) EXPECT_EQ(values[row], std::to_string(row));
      EXPECT_THAT(values.back(), ::testing::HasSubstr("looks cut short")) << size;
    }
  }
}

TEST(RowFiles, DamagedInsideAreRefused) {
  std::string packed = gzipped(numbered_rows(0, 30));
  packed[packed.size() - 6] ^= 1;
  EXPECT_THAT([&] { values_in(packed); }, Refuses("rows: is damaged", "gzip"));
  EXPECT_THAT([&] { values_in(zstd_packed("{}") + "not a frame"); }, Refuses("rows: is damaged", "zstd"));
  const std::string table = read_text_file(fixture("data-cases/nested.parquet"));
  EXPECT_THAT([&] { values_in(table.substr(0, table.size() - 9)); }, Refuses("Parquet", "cut short"));
  EXPECT_THAT([&] { values_in(gzipped(table)); }, Refuses("Parquet file in a pipe or an archive"));
}

TEST(RowFiles, SavedInUtf16Or32GiveTheSameText) {
  std::u16string text = u"\uFEFF";
  // The text is long enough that some characters straddle the reader's chunks.
  for (int row = 0; row < 20000; ++row) text += u"{\"a\": \"潮🌊é\"}\r\n";
  for (const std::string& bytes : {wide(text), wide(text, true), gzipped(wide(text))})
    EXPECT_TRUE(values_in(bytes) == std::vector<std::string>(20000, "潮🌊é"));
  EXPECT_THAT(values_in(wide<char32_t>(U"\uFEFF{\"a\": \"🌊\"}")), ::testing::ElementsAre("🌊"));
  EXPECT_THAT(values_in(wide(u"\uFEFF{\"a\": \"" + std::u16string(1, 0xD83C) + u"\"}\n{\"a\": 2}")),
              ::testing::ElementsAre(::testing::StartsWith("invalid_unicode"), "2"));
  EXPECT_THAT([] { values_in(wide<char16_t>(u"{\"a\": 1}")); }, Refuses("UTF-16 without a byte order mark"));
}

TEST(RowFiles, OfOtherKindsAreNamed) {
  EXPECT_THAT([] { values_in("version https://git-lfs.github.com/spec/v1\n"); }, Refuses("Git LFS"));
  EXPECT_THAT([] { values_in("BZh91AY"); }, Refuses("bzip2"));
  EXPECT_THAT([] { values_in(gzipped("chat.jsonl" + std::string(247, '\0') + "ustar" + std::string(999, '\0'))); },
              Refuses("tar archive"));
}

TEST(DataFolder, GivesItsDataFilesInOrderAndNamesTheRest) {
  const TempFolder folder;
  for (const char* name : {"b.JSONL", "a/2.parquet", "a/1.json.gz", "notes.csv", "README.md", "dataset_info.json",
                           ".cache/c.json", "__MACOSX/b.jsonl", "run/metrics.jsonl", "none/x.txt"})
    folder.write(name, "");
  std::filesystem::create_directory_symlink(folder.path(), folder / "a/loop");
  std::ostringstream out;
  Log log(out);
  EXPECT_THAT(list_data_files({folder.path(), "other.txt"}, folder / "run", {}, log),
              ::testing::ElementsAre(folder / "a/1.json.gz", folder / "a/2.parquet", folder / "b.JSONL", "other.txt"));
  EXPECT_THAT(out.str(), ::testing::HasSubstr("2 with other endings left out"));
  EXPECT_THAT([&] { list_data_files({folder / "none"}, {}, {}, log); }, Refuses("holds no", "x.txt"));
}

// The fourth row loses each of its characters in turn, in each layout.
TEST(RowFiles, ASlipInAnArrayCostsOnlyItsRowOrIsRefused) {
  for (const int indent : {-1, 0, 2}) {
    for (const char* separator : {",", ",\n"}) {
      std::vector<std::string> rows(9);
      for (int a = 0; std::string& row : rows)
        row = Json{{"a", a++}, {"messages", {{{"role", "user"}, {"content", "Q"}}, {{"role", "x"}}}}}.dump(indent);
      const std::string whole = rows[3];
      for (size_t at = 0; at < whole.size(); ++at) {
        rows[3] = std::string(whole).erase(at, 1);
        try {
          EXPECT_THAT(values_in('[' + join(rows, separator) + ']'),
                      ::testing::IsSupersetOf({"0", "1", "2", "4", "5", "6", "7", "8"}))
              << rows[3];
        } catch (const UserError& error) {
          EXPECT_THAT(error.what(), ::testing::ContainsRegex("rows:[0-9]+: row [0-9]+ lacks")) << rows[3];
        }
      }
    }
  }
}

TEST(RowFiles, ACsvFileReadsAlikeHoweverItIsSaved) {
  const std::u16string table = u"b,a\nx,\"1,\"\"é\"\"\"\n\n,\"two\nlines\"\ny,007\n";
  const auto expected = ::testing::ElementsAre("1,\"é\"", "two\nlines", "007");
  const std::string utf8 = "b,a\nx,\"1,\"\"é\"\"\"\n\n,\"two\nlines\"\ny,007\n";
  std::string windows = "\xEF\xBB\xBF";
  for (const char c : utf8) windows += c == '\n' ? "\r\n" : std::string(1, c);
  for (const std::string& bytes :
       {utf8, windows, gzipped(utf8), utf8.substr(0, utf8.size() - 1), wide(u"\uFEFF" + table),
        std::string("b;a\rx;\"1,\"\"é\"\"\"\r;\"two\nlines\"\r\"y\";\"007\"\r"),
        std::string("b\ta\nx\t1,\"é\"\n\t\"two\nlines\"\ny\t007\n")}) {
    EXPECT_THAT(values_in(bytes, "rows.csv"), expected) << bytes;
    EXPECT_THAT(values_in(bytes), expected) << bytes;
  }
  EXPECT_THAT(values_in("a,b\n1,2,3\n\xE9,2\n4,5\n"),
              ::testing::ElementsAre(::testing::HasSubstr("3 cells"), ::testing::HasSubstr("not UTF-8"), "4"));
  EXPECT_THAT([] { values_in("a,b\n1,\"2\n3,4\n"); }, Refuses("rows:2", "never closed"));
  EXPECT_THAT([] { values_in("a,b\n1,\"2\n3,\"4\"\n"); }, Refuses("rows:2", "text follows"));
  EXPECT_THAT(values_in("sep=;\nb;a\nx;1,5\n"), ::testing::ElementsAre("1,5"));
  EXPECT_THAT(values_in("a,b\n\"1,2\n3,4\n5,6\"\n"), ::testing::ElementsAre(::testing::HasSubstr("the lines up to 4")));
  EXPECT_THAT([] { values_in("a,a\n1,2\n"); }, Refuses("twice"));
}

}  // namespace
}  // namespace draftsmith::testing
