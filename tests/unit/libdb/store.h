#pragma once

#include "libdb/session.h"
#include "libdb/writer.h"
#include "libutil/clock.h"
#include "tests/unit/samples.h"

namespace opaline::db {

inline constexpr int64_t kBoot = 20'000 * kDay;

// A daemon's store, with a slice every five seconds and a counter that gains 1 in each.
class Store {
 public:
  static constexpr uint64_t kUsualLimit = 256 << 10;

  explicit Store(const std::string& directory, const std::string& boot = "one", uint64_t limit = kUsualLimit)
      : store_(directory, SessionStore::Mode::kAppend, Backend::kPlain) {
    store_.limit_size(limit, 1, 1 << 20);
    store_.publish();
    Run run = sample_run();
    run.id = random_id();
    run.serial = store_.next_serial();
    run.machine.boot_id = boot;
    run.counters = {"one"};
    writer_.emplace(store_, run, 1 << 20);
  }

  void write(Slice slice, int64_t number, int64_t boot_time = kBoot) {
    slice.time = {number * 5 * kSecond, (number + 1) * 5 * kSecond, boot_time + (number + 1) * 5 * kSecond};
    slice.counters = {1};
    writer_->write(slice, compressor_);
  }

 private:
  SessionStore store_;
  std::optional<DatabaseWriter> writer_;
  Compressor compressor_;
};

}  // namespace opaline::db
