// The counters of network interfaces, net/DEVICE/NAME, and of RDMA ports, rdma/DEVICE/PORT/NAME.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "libevents/counting/netlink.h"

namespace opaline {

// Where a value is taken.
enum class ReadPoint : uint8_t {
  kHardware,  // from the device, now
  kCached,    // the kernel's copy, which is cheaper
};

struct DeviceValue {
  uint64_t value = 0;
  uint64_t device = 0;  // changes when another device takes the name
  int64_t age = 0;      // how old the value may be, in nanoseconds
  bool is_saturated = false;
};

class DeviceCounters {
 public:
  using Values = std::map<std::string, DeviceValue>;
  // Is asked about each counter's name, and before that about its start, up to each slash.
  using Filter = std::function<bool(const std::string&)>;

  Values read(ReadPoint point, const Filter& is_wanted);

 private:
  void read_interfaces(const Filter& is_wanted, Values& values);
  void read_port(const std::string& device, const std::string& port, ReadPoint point, const Filter& is_wanted,
                 Values& values);
  // Past the kernel's cache; none before Linux 5.3.
  std::map<std::string, uint64_t> ask_hardware(const std::string& device, uint32_t port);

  std::optional<Netlink> route_;
  std::optional<Netlink> rdma_;
};

}  // namespace opaline
