// libFuzzer target: any bytes as a binary, whose code is named and unwound over a stack of the same bytes.
#include "libimage/unwind/unwind_tables.h"

#include "libimage/unwind/arm_exidx.h"
#include "libimage/unwind/arm_leaf.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace opaline;
  decode_exidx_instructions({reinterpret_cast<const uint8_t*>(data), std::min<size_t>(size, 64)});
  if (size >= 8) arm_leaf_rule({data, std::min<size_t>(size, 256)}, 4, std::nullopt);
  const ElfFile::Pointer file = ElfFile::from_bytes({data, size}, "input");
  if (!file || file->code_segments().empty()) return 0;
  const ImageFiles files{file, file, file->code_segments()};
  const CodeSegment& code = files.segments.front();
  std::vector<uint64_t> offsets;
  for (uint64_t i = 0; i < 48; ++i)
    offsets.push_back(code.offset % (1 << 20) + code.size % (1 << 20) * i / 96 * 2);
  std::ignore = files.functions_at(offsets);
  for (const size_t room : {256, 1 << 20}) {
    UnwindTables tables(files, room);
    for (size_t i = 0; i < offsets.size() && tables.cpu() != nullptr; ++i) {
      Registers registers;
      for (uint8_t slot = 0; slot < kRegisterSlots; ++slot) registers.set(slot, 4096 + slot * 8);
      step_to_caller(*tables.cpu(), tables.rule_at(offsets[i], static_cast<CodePosition>(i % 2)),
                     {4096, {data, size}}, registers);
    }
  }
  return 0;
}
