#pragma once

#include <map>
#include <string>
#include <vector>

#include "libdb/model.h"

namespace opaline {

// Keeps shares right where tasks are shorter than a period, or run in a mode that cannot be sampled.
// What an ended task counted beyond its samples is owed to its program, and paid in whole samples.
class UnsampledLedger {
 public:
  struct Charge {
    db::Thread thread;
    db::Amount amount;
  };

  // `period` is 0 where it varies.
  explicit UnsampledLedger(uint64_t period) : period_(period), is_weighted_(period == 0) {}

  void note_period(uint64_t period) {
    if (is_weighted_) period_ = std::max(period_, period);
  }
  // Lost samples are part of their tasks' counts too, and must not be counted twice.
  void note_lost(uint64_t samples) { lost_ += samples; }
  void note_task(db::Thread thread, uint64_t counted, uint64_t sampled);

  std::vector<Charge> settle();

 private:
  uint64_t period_;
  bool is_weighted_;
  uint64_t lost_ = 0;
  // Signed: the kernel can swap a part-used period between a parent and its child.
  std::map<std::string, int64_t> balances_;
  std::vector<Charge> due_;
};

}  // namespace opaline
