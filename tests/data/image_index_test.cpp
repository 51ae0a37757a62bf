#include "runtime/data/files/image_index.h"

#include <gmock/gmock.h>
#include <muster/error.h>
#include <rapidcheck/gtest.h>

#include "tests/data/made_up_files.h"
#include "tests/throws.h"

namespace muster::data {
namespace {

using namespace std::string_literals;
using made_up::put;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Strings = std::vector<std::string>;

Strings rows_of(const ImageIndex& index) {
  Strings rows;
  for (std::int64_t row = 0; row < index.images.size(); ++row)
    rows.push_back(index.images[row] + "|"s + index.targets[row]);
  return rows;
}

struct ImageFolder : testing::Test {
  void add(const Strings& files) {
    for (const std::string& file : files) put(folder, file);
  }
  ImageIndex index(const Strings& classes = {}) {
    return index_folder(folder.path(), classes, [&](const std::string& line) { warnings.push_back(line); });
  }

  ScratchFolder folder;
  Strings warnings;
};

TEST_F(ImageFolder, IsSortedByBytesAndPassesOverLitterInSilence) {
  add({"cat/b.JPEG", "cat/a 1.Png", "cat/Z.bmp", "cat/more/c.jpg", "Zebra/10.jpg", "Zebra/9.jpg",
       "élan/x.jpg"});
  add({".DS_Store", "README.txt", "cat/._b.JPEG", "cat/Thumbs.db", "cat/notes",
       "cat/.ipynb_checkpoints/a.png", ".cache/a.png", "__MACOSX/cat/b.jpg", "cat/@eaDir/b.JPEG/thumb.jpg"});
  const ImageIndex found = index();
  EXPECT_THAT(found.classes.unpacked(), ElementsAre("Zebra", "cat", "élan"));
  EXPECT_THAT(rows_of(found), ElementsAre("Zebra/10.jpg|0", "Zebra/9.jpg|0", "cat/Z.bmp|1", "cat/a 1.Png|1",
                                          "cat/b.JPEG|1", "cat/more/c.jpg|1", "élan/x.jpg|2"));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(ImageFolder, WarnsOfWhatMayHaveBeenMeant) {
  add({"cat/a.jpg", "cat/c.webp", "cat/b.TIF", "loose.jpg", "notes/todo.txt"});
  EXPECT_THAT(index().classes.unpacked(), ElementsAre("cat"));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("not JPEG, PNG or BMP: 2, such as cat/b.TIF"),
                                    HasSubstr("outside the classes' folders: 1, such as loose.jpg"),
                                    HasSubstr("without images: 1, such as notes")));
}

TEST_F(ImageFolder, KeepsTheNumbersOfTheClassesGiven) {
  add({"ant/a.jpg", "cat/a.jpg"});
  EXPECT_THAT(rows_of(index({"cat", "bee", "ant"})), ElementsAre("ant/a.jpg|2", "cat/a.jpg|0"));
  EXPECT_THAT([&] { index({"ant", "bee"}); }, throws<InputError>("cat is not one of the 2 classes given"));
  EXPECT_THAT([&] { index({"ant", "cat", "ant"}); }, throws<InputError>("'ant' is given twice"));
}

TEST_F(ImageFolder, FollowsLinksButNotInCircles) {
  add({"cat/a.jpg"});
  std::filesystem::create_directory_symlink("cat", folder / "dog");
  EXPECT_THAT(rows_of(index()), ElementsAre("cat/a.jpg|0", "dog/a.jpg|1"));
  std::filesystem::create_directory_symlink("..", folder / "cat/up");
  EXPECT_THAT([&] { index(); }, throws<InputError>("cat/up is a link to a folder that holds it"));
}

TEST_F(ImageFolder, RefusesALinkThatLeadsNowhere) {
  add({"cat/a.jpg"});
  for (const std::string link : {"ant", "cat/more"}) {
    std::filesystem::create_directory_symlink("unmounted", folder / link);
    EXPECT_THAT([&] { index(); }, throws<InputError>(link + " is a dead link"));
    std::filesystem::remove(folder / link);
  }
  std::filesystem::create_directory_symlink("ant", folder / "ant");
  EXPECT_THAT([&] { index(); }, throws<Error>("ant: Too many levels of symbolic links"));
}

TEST_F(ImageFolder, NeedsClasses) {
  add({"a.jpg"});
  EXPECT_THAT([&] { index(); },
              throws<InputError>("for each class; it has images outside the classes' folders"));
  EXPECT_THAT([&] { index_folder(folder / "a.jpg", {}, {}); }, throws<InputError>("a.jpg is not a folder"));
  EXPECT_THAT([&] { index_folder(folder / "b", {}, {}); }, throws<InputError>("there is no data folder"));
}

struct ImageList : testing::Test {
  ImageList() {
    for (const char* file :
         {"a.jpg", "b.PNG", "my cats/no. 1, asleep.jpg", "my masks/1 b.png", "a.jpg \"2\".jpg"})
      put(folder, file);
  }
  ImageIndex labels(const std::string& text, const Strings& classes = {}) {
    return index_labelled_list(put(folder, "list", text), folder.path(), classes,
                               [&](const std::string& line) { warnings.push_back(line); });
  }
  ImageIndex masks(const std::string& text) {
    return index_mask_list(put(folder, "list", text), folder.path(), {},
                           [&](const std::string& line) { warnings.push_back(line); });
  }

  ScratchFolder folder;
  Strings warnings;
};

RC_GTEST_FIXTURE_PROP(ImageList, ReadsTheSameInEveryDialect, ()) {
  const auto separator = *rc::gen::element(" "s, "   "s, "\t"s, ","s, ", "s, " , "s, ";"s);
  const auto quote = *rc::gen::element(""s, "\""s);
  const auto end = *rc::gen::element("\n"s, "\r\n"s, " \n"s, separator + "\n", "\n\n"s, "\n,\n"s);
  const auto start =
      *rc::gen::element(""s, "\xEF\xBB\xBF"s, "# b.PNG 1\n"s, "My cats\n\nimage" + separator + "label\n");
  const auto slash = *rc::gen::element("/"s, "\\"s);
  const auto last_end = *rc::gen::element(""s, end);
  const auto list = [&](const std::string& first, const std::string& second) {
    return start + quote + "my cats" + slash + "no. 1, asleep.jpg" + quote + separator + quote + first +
           quote + end + quote + "a.jpg" + quote + separator + quote + second + quote + last_end;
  };
  const auto rows = [](const std::string& first, const std::string& second) {
    return Strings{"my cats/no. 1, asleep.jpg|" + first, "a.jpg|" + second};
  };
  RC_ASSERT(rows_of(labels(list("12", "03"))) == rows("12", "3"));
  RC_ASSERT(rows_of(labels(list("tabby cat", "Manx"))) == rows("1", "0"));
  RC_ASSERT(rows_of(masks(list("my masks" + slash + "1 b.png", "b.PNG"))) ==
            rows("my masks/1 b.png", "b.PNG"));
}

TEST_F(ImageList, KnowsItsClasses) {
  EXPECT_THAT(labels("a.jpg 2.0\nb.PNG 0").classes.unpacked(), ElementsAre("0", "1", "2"));
  EXPECT_THAT(labels("a.jpg,dog\nb.PNG,\"cat, wild\"").classes.unpacked(), ElementsAre("cat, wild", "dog"));
  EXPECT_THAT(rows_of(labels("a.jpg dog\nb.PNG 0", {"cat", "dog"})), ElementsAre("a.jpg|1", "b.PNG|0"));
  EXPECT_THAT(rows_of(labels("a.jpg 2\nb.PNG x", {"10", "2", "x"})), ElementsAre("a.jpg|1", "b.PNG|2"));
  EXPECT_THAT([&] { labels("a.jpg 0", {"10", "2"}); }, throws<InputError>("'0' is not one of the 2 classes"));
  EXPECT_THAT([&] { labels("a.jpg 2", {"cat", "dog"}); }, throws<InputError>("a whole number from 0 to 1"));
}

TEST_F(ImageList, ReadsNumbersAsNumpyWritesThem) {
  EXPECT_THAT(rows_of(labels("a.jpg 1.200000e+01\nb.PNG 0E+00")), ElementsAre("a.jpg|12", "b.PNG|0"));
}

TEST_F(ImageList, WarnsOfNamesThatLookAlike) {
  labels("a.jpg cat\nb.PNG cats");
  EXPECT_THAT(warnings, IsEmpty());
  EXPECT_EQ(labels("a.jpg cat\nb.PNG Cat.").classes.size(), 2);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("list has both 'Cat.' and 'cat' as classes")));
}

TEST_F(ImageList, TakesOddAndAbsolutePaths) {
  EXPECT_THAT(rows_of(labels("a.jpg \"2\".jpg 1\n\"a.jpg \"\"2\"\".jpg\",1")),
              ElementsAre("a.jpg \"2\".jpg|1", "a.jpg \"2\".jpg|1"));
  const std::string absolute = folder / "a.jpg";
  EXPECT_THAT(rows_of(labels(absolute + " 0")), ElementsAre(absolute + "|0"));
}

TEST_F(ImageList, TakesALeadingSlashForTheRootIfTheFileIsOnlyThere) {
  std::string list;
  for (int row = 0; row < 1001; ++row) list += "/my cats/no. 1, asleep.jpg /my masks/1 b.png\n";
  EXPECT_THAT(rows_of(masks(list)), testing::Each("my cats/no. 1, asleep.jpg|my masks/1 b.png"));
  const std::filesystem::path in_both = folder / "a.jpg";
  put(folder, in_both.relative_path());
  EXPECT_THAT(rows_of(labels(in_both.string() + " 0")), ElementsAre(in_both.string() + "|0"));
  EXPECT_THAT([&] { labels("/my cats/b.jpg 0"); }, throws<InputError>("cannot read /my cats/b.jpg"));
}

TEST_F(ImageList, WarnsOfLinesThatMayBeMisread) {
  labels("202599\nMy cats.\nimage,label\na.jpg,cat");
  EXPECT_THAT(warnings, IsEmpty());
  labels("b.jgp cat\nb 1\na.jpg\t\tcheck this\nb.PNG\t\tcat");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("list:1: 'b.jgp cat' is left out as a heading"),
                                    HasSubstr("list:2: 'b 1' is left out as a heading"),
                                    HasSubstr("list:3: tabs in a row count as one, so 'check this'")));
}

TEST_F(ImageList, WarnsIfMostRowsAreAClassOfTheirOwn) {
  std::string list;
  for (int row = 0; row < 20; ++row) list += "a.jpg cat " + std::to_string(row) + "\n";
  labels(list + list);
  labels("a.jpg,Boeing 737 800");
  EXPECT_THAT(warnings, IsEmpty());
  labels(list);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("list has 20 classes for 20 images, such as 'cat 0'")));
}

TEST_F(ImageList, NamesTheLineThatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"c.jpg 1", "cannot read " + (folder / "c.jpg").string() + ": No such file"},
      {"b.PNG", "no label or mask follows the image 'b.PNG'"},
      {"b.jgp 1", "'b.jgp 1' does not start with a JPEG, PNG or BMP file"},
      {"b.tif 1", "'b.tif 1' does not start with"},
      {"b.PNG -1", "the label '-1' is not plainly a whole number from 0"},
      {"b.PNG 1.000", "the label '1.000' is not"},
      {"b.PNG 0.5", "the label '0.5' is not"},
      {"b.PNG 1 2", "the label '1 2' is not"},
      {"b.PNG 4000000", "the label '4000000' is not"},
      {"b.PNG 99999999999999999999", "the label '99999999999999999999' is not"},
      {"b.PNG,1,train", "there is more than one column after the image: '1,train'"},
      {"b.PNG,,check this", "the column after the image is empty"},
      {"b.PNG; ;1", "the column after the image is empty"},
      {"b.PNG NA", "the labels mix numbers and names, such as 'NA'"},
      {"\"b.PNG,1", "a quote is not closed"}};
  for (const auto& entry : cases)
    EXPECT_THAT([&] { labels("a.jpg 0\n\n" + entry.first); }, throws<InputError>("list:3: " + entry.second));
  EXPECT_THAT([&] { labels("image,label\n"); }, throws<InputError>("list has no line that starts with"));
  EXPECT_THAT([&] { labels("a.jpg 3 cat"); }, throws<InputError>("list:1: '3 cat' looks like more than one"));
  EXPECT_THAT([&] { labels("a.jpg cat 12 30 100 200"); },
              throws<InputError>("200' looks like more than one"));
  EXPECT_THAT([&] { labels("a.jpg,b.PNG"); }, throws<InputError>("list:1: 'b.PNG' is a mask, not a label"));
  EXPECT_THAT([&] { masks("a.jpg 1"); }, throws<InputError>("list:1: '1' is not the path of a PNG mask"));
  EXPECT_THAT([&] { masks("a.jpg c.png"); }, throws<InputError>("c.png: No such file"));
}

}  // namespace
}  // namespace muster::data
