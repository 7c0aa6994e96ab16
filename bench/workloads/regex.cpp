// Slow to compile, with deep stacks in the compiler.
#include <regex>

template <typename Char>
bool search(const std::basic_string<Char>& text, const std::basic_string<Char>& pattern) {
  const std::basic_regex<Char> expression(pattern);
  return std::regex_search(text, expression) || std::regex_match(text, expression) ||
         std::regex_replace(text, expression, pattern).empty();
}

bool search_both() { return search<char>("text", "t+") && search<wchar_t>(L"text", L"t+"); }
