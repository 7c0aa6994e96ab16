#include "libpp/model/demangle.h"

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

#include <boost/algorithm/string/replace.hpp>
#include <csetjmp>
#include <string_view>

namespace opaline {
namespace {

constexpr size_t kLongestMangled = 8 << 10;  // the demangler's stack grows with it
constexpr size_t kLongestResult = 256 << 10;

struct Result {
  std::string text;
  std::jmp_buf give_up;
};

// A few hundred bytes can stand for a name of exponential length. These demanglers own no memory while they
// call back, so it is safe to jump out of them.
bool run_demangler(const char* name, int options, Result& result) {
  const demangle_callbackref append = [](const char* piece, size_t size, void* context) {
    auto& target = *static_cast<Result*>(context);
    if (target.text.append(piece, size).size() > kLongestResult) std::longjmp(target.give_up, 1);
  };
  if (setjmp(result.give_up) != 0) return false;
  if (rust_demangle_callback(name, options, append, &result) != 0) return true;
  result.text.clear();
  return cplus_demangle_v3_callback(name, options | DMGL_NO_RECURSE_LIMIT, append, &result) != 0;
}

// Removes each last template argument that starts with `start`.
void drop_default_argument(std::string& name, std::string_view start) {
  for (size_t at = name.rfind(start); at != std::string::npos;
       at = at == 0 ? std::string::npos : name.rfind(start, at - 1)) {
    size_t end = at + start.size();
    for (int depth = 1; depth > 0 && end < name.size(); ++end)
      depth += name[end] == '<' ? 1 : name[end] == '>' ? -1 : 0;
    if (name.compare(end, 2, " >") == 0)
      name.replace(at, end + 1 - at, at > 0 && name[at - 1] == '>' ? " " : "");
  }
}

void shorten(std::string& name) {
  for (const char* const start : {", std::allocator<", ", std::char_traits<", ", std::less<",
                                  ", std::equal_to<", ", std::hash<", ", std::default_delete<"}) {
    drop_default_argument(name, start);
  }
  boost::replace_all(name, "basic_string<char>", "string");
  boost::replace_all(name, "basic_string<wchar_t>", "wstring");
  boost::replace_all(name, "basic_ostream<char>", "ostream");
  boost::replace_all(name, "basic_istream<char>", "istream");
  boost::replace_all(name, "string >", "string>");
  boost::replace_all(name, "std::", "");
  boost::replace_all(name, "(anonymous namespace)::", "");
}

}  // namespace

std::string demangle(const std::string& name, Demangling mode, NameStyle style) {
  if (mode == Demangling::kNone || !(name.starts_with("_Z") || name.starts_with("_R")) ||
      name.size() > kLongestMangled)
    return name;
  const size_t suffix = std::min(name.find('@'), name.size());
  Result result{};
  if (!run_demangler(name.substr(0, suffix).c_str(),
                     DMGL_ANSI | (style == NameStyle::kFull ? DMGL_PARAMS : 0), result))
    return name;
  if (mode == Demangling::kSmart) shorten(result.text);
  return std::move(result.text.append(name, suffix));
}

}  // namespace opaline
