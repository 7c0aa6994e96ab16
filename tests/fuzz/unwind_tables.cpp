// libFuzzer target: any bytes as a binary, whose code is named and unwound over a stack of the same bytes.
#include "libimage/unwind/unwind_tables.h"
#include "libimage/debug/function_bounds.h"

#include "libimage/unwind/arm_exidx.h"
#include "libimage/unwind/function_starts.h"
#include "tests/unit/libimage/code_file.h"

namespace opaline {
namespace {

void unwind(const ElfFile::Pointer& file, std::string_view stack) {
  if (!file || file->code_segments().empty()) return;
  const ImageFiles files{file, file, file->code_segments()};
  const CodeSegment& code = files.segments.front();
  std::vector<uint64_t> offsets;
  for (uint64_t i = 0; i < 48; ++i)
    offsets.push_back(code.offset % (1 << 20) + code.size % (1 << 20) * i / 96 * 2);
  std::ignore = FunctionBounds().functions_at(files, offsets);
  find_function_starts(*file);
  for (const size_t room : {256, 1 << 20}) {
    UnwindTables tables(files, room);
    for (size_t i = 0; i < offsets.size() && tables.cpu() != nullptr; ++i) {
      Registers registers;
      for (uint8_t slot = 0; slot < kRegisterSlots; ++slot) registers.set(slot, 4096 + slot * 8);
      step_to_caller(*tables.cpu(), tables.rule_at(offsets[i], static_cast<CodePosition>(i % 2)),
                     {4096, stack}, registers);
      tables.is_caller(offsets[i], offsets[i / 2]);
    }
  }
}

}  // namespace
}  // namespace opaline

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace opaline;
  constexpr auto kMachines =
      std::to_array<uint16_t>({EM_X86_64, EM_386, EM_ARM, EM_AARCH64, EM_MIPS, EM_RISCV});
  const std::string_view bytes(data, size);
  decode_exidx_instructions({reinterpret_cast<const uint8_t*>(data), std::min<size_t>(size, 64)});
  unwind(ElfFile::from_bytes(std::string(bytes), "input"), bytes);
  // Also as the instructions of a file without tables.
  unwind(file_of_code(kMachines[size % kMachines.size()], bytes.substr(0, 4096)), bytes);
  return 0;
}
