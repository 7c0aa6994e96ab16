#include "libpp/model/demangle.h"

#include <gtest/gtest.h>

namespace opaline {
namespace {

std::string full(const std::string& name) { return demangle(name, Demangling::kNormal); }
std::string plain(const std::string& name) {
  return demangle(name, Demangling::kNormal, NameStyle::kWithoutParameters);
}

TEST(Demangle, DNamesHaveTheirParametersOnlyInFull) {
  EXPECT_EQ(full("_D5depot5Crate5weighMFiZv"), "depot.Crate.weigh(int)");
  EXPECT_EQ(plain("_D5depot5Crate5weighMFiZv"), "depot.Crate.weigh");
  EXPECT_EQ(plain("_D5depot5applyFPFiZvZv"), "depot.apply");
  EXPECT_EQ(plain("_Dmain"), "D main");
}

TEST(Demangle, OcamlNamesOfOldAndNewCompilers) {
  EXPECT_EQ(full("camlShop__$2b$2a_81"), "Shop.+*");
  EXPECT_EQ(full("camlStdlib__List__rev_map_246"), "Stdlib.List.rev_map");
  EXPECT_EQ(full("camlStdlib__List.rev_map_246"), "Stdlib.List.rev_map");
  EXPECT_EQ(full("camlShop__entry"), "Shop.entry");
  EXPECT_EQ(split_instance("camlShop__fun_317").mark, "317");
}

TEST(Demangle, OtherNamesStayAsTheyAre) {
  for (const char* const name :
       {"caml_call_gc", "camlFoo", "caml", "_DYNAMIC", "_D", "_Z", "main.(*T).run"}) {
    EXPECT_EQ(full(name), name);
    EXPECT_EQ(split_instance(name).mark, "");
  }
  EXPECT_EQ(demangle("camlShop__entry", Demangling::kNone), "camlShop__entry");
}

}  // namespace
}  // namespace opaline
