#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libutil/file.h"

namespace opaline {

inline UniqueFd file_with(std::string_view text) {
  UniqueFd fd(memfd_create("test", 0));
  EXPECT_TRUE(write_all(fd.get(), text));
  lseek(fd.get(), 0, SEEK_SET);
  return fd;
}

}  // namespace opaline
