#include "libimage/elf/kernel_symbols.h"

#include <algorithm>
#include <map>

#include "libdb/columns.h"
#include "libutil/compress.h"
#include "libutil/text.h"

namespace opaline {
namespace {

constexpr size_t kChunkSize = 16 << 10;
constexpr uint64_t kHiddenAddress = 0;  // what kallsyms shows to those who may not know

struct Line {
  uint64_t address = 0;
  char type = 0;
  std::string_view name;
  std::string_view module;

  [[nodiscard]] bool is_code() const {
    const bool is_text_or_weak = std::string_view("tTwW").find(type) != std::string_view::npos;
    return is_text_or_weak && !name.starts_with('$') && !name.starts_with(".L");
  }
};

// "address type name", and for a module a tab and "[name]".
Line parse_line(std::string_view text) {
  if (text.ends_with('\r')) text.remove_suffix(1);  // in a copy that went through a serial console
  Line line{.address = parse_number<uint64_t>(take_field(text, ' '), 16).value_or(0)};
  if (text.size() < 3) return line;
  line.type = text[0];
  line.name = text.substr(2);
  const size_t tab = line.name.ends_with(']') ? line.name.find("\t[") : std::string_view::npos;
  if (tab != std::string_view::npos) {
    line.module = line.name.substr(tab + 2, line.name.size() - tab - 3);
    line.name = line.name.substr(0, tab);
  }
  return line;
}

bool marks_section(std::string_view name) {
  return name.ends_with("_text_start") || name.ends_with("_text_end") || name == "_text" ||
         name == "_stext" || name == "init_module";
}

bool is_better_name(std::string_view name, std::string_view other) {
  return marks_section(name) == marks_section(other) ? is_plainer_name(name, other) : marks_section(other);
}

struct Chunk {
  uint64_t start = 0;
  uint64_t end = 0;
  std::string packed;
};

// Kept compressed: as plain text the names would be most of the collector's memory.
class SymbolCopy : public KernelSymbols {
 public:
  SymbolCopy(int kallsyms, bool modules);
  [[nodiscard]] uint64_t text_end() const override { return text_end_; }
  [[nodiscard]] bool is_live() const override { return false; }
  std::vector<NamedRange> functions_at(const std::string& module,
                                       std::span<const uint64_t> addresses) override;

 private:
  std::map<std::string, std::vector<Chunk>> chunks_;  // by module
  uint64_t text_end_ = 0;
  Decompressor decompressor_;
};

// Takes symbols in the order of their addresses. Each is stored as its size and name.
class Packer {
 public:
  Packer(std::vector<Chunk>& chunks, Compressor& compressor) : chunks_(chunks), compressor_(compressor) {}

  void add(uint64_t address, std::string_view name) {
    if (address == kHiddenAddress) return;
    if (address < address_ || (address == address_ && !is_better_name(name, name_))) return;
    if (name_.empty()) {
      start_ = address;
    } else if (address > address_) {
      end_symbol(address);
    }
    address_ = address;
    name_ = name;
  }

  // Without an `end`, the last symbol is left out.
  void finish(std::optional<uint64_t> end) {
    if (!name_.empty() && end && *end > address_) end_symbol(*end);
    if (!column_.bytes().empty()) end_chunk();
  }

 private:
  void end_symbol(uint64_t end) {
    column_.number(end - address_);
    column_.name(name_);
    address_ = end;
    if (column_.bytes().size() >= kChunkSize) end_chunk();
  }

  void end_chunk() {
    chunks_.push_back({start_, address_, compressor_.compress(column_.bytes())});
    start_ = address_;
    column_ = {};
  }

  std::vector<Chunk>& chunks_;
  Compressor& compressor_;
  db::ColumnWriter column_;
  uint64_t start_ = 0;  // of the chunk
  // The symbol whose end is not known yet.
  uint64_t address_ = 0;
  std::string name_;
};

SymbolCopy::SymbolCopy(int kallsyms, bool modules) {
  Compressor compressor;
  Packer core(chunks_[""], compressor);
  // A module's symbols come together, but in no order.
  std::string module;
  std::vector<std::pair<uint64_t, std::string>> module_symbols;
  const auto end_module = [&] {
    if (module_symbols.empty()) return;
    std::ranges::sort(module_symbols);
    chunks_[module].clear();
    Packer packer(chunks_[module], compressor);
    for (const auto& [address, name] : module_symbols) packer.add(address, name);
    // Where the last function ends is not known, and stubs without symbols can follow it.
    packer.finish(std::nullopt);
    module_symbols.clear();
  };

  for_each_line(kallsyms, [&](std::string_view text) {
    const Line line = parse_line(text);
    if (!line.module.empty()) {
      if (line.module != module) end_module();
      module = line.module;
      if (line.is_code() && module != "bpf") module_symbols.emplace_back(line.address, line.name);
    } else if (line.name == "_etext") {
      text_end_ = line.address;
    } else if (text_end_ == 0 && line.is_code()) {
      core.add(line.address, line.name);
    }
    return modules || text_end_ == 0;
  });
  end_module();
  core.finish(text_end_);
}

std::vector<NamedRange> SymbolCopy::functions_at(const std::string& module,
                                                 std::span<const uint64_t> addresses) {
  std::vector<NamedRange> functions;
  for (const Chunk& chunk : chunks_[module]) {
    auto wanted = std::ranges::lower_bound(addresses, chunk.start);
    if (wanted == addresses.end() || *wanted >= chunk.end) continue;
    const std::string plain = decompressor_.decompress(chunk.packed, SIZE_MAX / 2).value_or("");
    db::ColumnReader column(plain);
    for (NamedRange function{chunk.start, 0, {}}; wanted != addresses.end() && *wanted < chunk.end;
         function.start += function.size) {
      column.number(function.size);
      column.name(function.name);
      if (!function.covers(*wanted)) continue;
      functions.push_back(function);
      while (wanted != addresses.end() && function.covers(*wanted)) ++wanted;
    }
  }
  return functions;
}

}  // namespace

std::vector<NamedRange> KernelSymbols::functions_from(uint64_t origin, const std::string& module,
                                                      std::span<const uint64_t> offsets) {
  std::vector<uint64_t> addresses;
  for (const uint64_t offset : offsets) {
    if (origin + offset >= origin && (!module.empty() || origin + offset < text_end()))
      addresses.push_back(origin + offset);
  }
  std::vector<NamedRange> functions = functions_at(module, addresses);
  std::erase_if(functions, [&](const NamedRange& function) { return function.start < origin; });
  for (NamedRange& function : functions) function.start -= origin;
  return functions;
}

uint64_t find_kernel_symbol(int kallsyms, std::string_view name) {
  uint64_t start = 0;
  for_each_line(kallsyms, [&](std::string_view text) {
    const Line line = parse_line(text);
    if (line.name == name) start = line.address;
    return line.name != name;
  });
  return start;
}

std::unique_ptr<KernelSymbols> read_kallsyms(int kallsyms, bool modules) {
  return std::make_unique<SymbolCopy>(kallsyms, modules);
}

}  // namespace opaline
