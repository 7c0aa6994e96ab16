#pragma once

#include <memory>

#include "libcollect/kernel/kernel_code.h"
#include "libcollect/processes/address_space.h"
#include "libimage/elf/kernel_symbols.h"

namespace opaline {

// The kernel of an imported recording, as its mapping records describe it. Names come from the kernel that
// is running here only if it is the same build.
class RecordedKernel : public KernelCode {
 public:
  // `is_this_boot` stands in for a build-id that the recording lacks.
  explicit RecordedKernel(bool is_this_boot) : is_this_boot_(is_this_boot) {}

  StackFrame locate(uint64_t address, uint64_t round) override;
  void on_record(const Record& record) override;
  std::vector<NamedRange> functions_at(const CodeImage& image, std::span<const uint64_t> offsets) override;

 private:
  void add_core(const MapRecord& map);

  bool is_this_boot_;
  Mapping core_;  // its offset is the address of its origin
  AddressSpace others_;
  ImagePointer unknown_ = make_marker(db::kUnknownImage);
  std::unique_ptr<KernelSymbols> symbols_;
};

}  // namespace opaline
