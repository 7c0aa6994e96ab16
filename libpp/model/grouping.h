// How samples fall into columns (classes) and applications.
#pragma once

#include <string>
#include <vector>

#include "libpp/model/amounts.h"
#include "libpp/model/profile.h"

namespace opaline {

struct Merging {
  bool cpu = false;
  bool tid = false;
  bool tgid = false;
  bool unit_mask = false;
  bool libraries = false;  // each image becomes an application of its own
};

// Throws Error for an unknown word.
Merging parse_merging(const std::vector<std::string>& words);

// `kNone` stands for all.
struct SampleClass {
  uint32_t event = 0;
  uint32_t pid = db::kNone;
  uint32_t tid = db::kNone;
  uint32_t cpu = db::kNone;

  bool operator==(const SampleClass&) const = default;
  [[nodiscard]] size_t hash() const { return hash_of(event, pid, tid, cpu); }
};

class Grouping {
 public:
  enum class Axis : uint8_t { kEvent, kProcess, kThread, kCpu };

  // `profile` must outlive this.
  Grouping(const Profile& profile, const Merging& merging);

  // In the order of their columns.
  [[nodiscard]] const std::vector<SampleClass>& classes() const { return classes_; }
  [[nodiscard]] bool has_class(const Row& row) const { return class_ids_.contains(classify(row)); }
  [[nodiscard]] uint32_t class_of(const Row& row) const;
  // What tells the columns apart. Throws Error if more than one thing does, which text cannot show.
  [[nodiscard]] Axis axis() const;
  // Throws Error if there is more than one event. `view` names what cannot show them.
  void require_one_event(std::string_view view) const;

  [[nodiscard]] uint32_t application_of(const Row& row) const {
    return merging_.libraries ? image_applications_[profile_.frame_of(row.node).image]
                              : thread_applications_[row.thread];
  }
  [[nodiscard]] const std::string& application_path(uint32_t application) const {
    return applications_[application];
  }
  [[nodiscard]] bool is_own_image(uint32_t application, uint32_t image) const {
    return image_applications_[image] == application;
  }

 private:
  [[nodiscard]] SampleClass classify(const Row& row) const;
  [[nodiscard]] bool varies(uint32_t SampleClass::*field) const;

  const Profile& profile_;
  Merging merging_;
  std::vector<uint32_t> merged_events_;
  std::vector<SampleClass> classes_;
  HashMap<SampleClass, uint32_t> class_ids_;
  Interner<std::string> applications_;
  std::vector<uint32_t> thread_applications_;
  std::vector<uint32_t> image_applications_;
};

}  // namespace opaline
