#pragma once

#include <span>
#include <string>
#include <vector>

#include "libcollect/images/code_image.h"
#include "libevents/kernel/records.h"

namespace opaline {

// Knows where the profiled machine's kernel code is, and what it is called.
class KernelCode {
 public:
  virtual ~KernelCode() = default;

  // On the draining thread. `round` is the number of the drain.
  virtual StackFrame locate(uint64_t address, uint64_t round) = 0;
  virtual void on_record(const Record& record) = 0;
  // Whether code was hit whose names should be read at once: they are slow to get, or may soon be gone.
  virtual bool take_urgency() { return false; }

  // On the writer thread, before the slice is named.
  virtual void prepare(PendingSlice& /*pending*/) {}
  // On the writer thread, for an image of the kernel or a module that has no file. `offsets` are sorted.
  virtual std::vector<NamedRange> functions_at(const CodeImage& /*image*/,
                                               std::span<const uint64_t> /*offsets*/) {
    return {};
  }
};

// An image for one function that the kernel generated.
inline ImagePointer make_generated_image(const std::string& name, uint64_t size) {
  auto image = std::make_shared<CodeImage>(db::Image{db::ImageKind::kGenerated, name, {}, {}});
  image->functions = {{0, size, name}};
  return image;
}

}  // namespace opaline
