#include "libevents/counting/device_counters.h"

#include <linux/rtnetlink.h>
#include <linux/version.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#if LINUX_VERSION_CODE >= KERNEL_VERSION(5, 3, 0)
#include <rdma/rdma_netlink.h>
#endif

#include "libutil/bytes.h"
#include "libutil/clock.h"
#include "libutil/text.h"

namespace opaline {
namespace {

constexpr const char* kRdmaDevices = "/sys/class/infiniband";

// In the order of rtnl_link_stats64.
constexpr std::array kInterfaceCounters = {
    "rx_packets",       "tx_packets",        "rx_bytes",          "tx_bytes",        "rx_errors",
    "tx_errors",        "rx_dropped",        "tx_dropped",        "multicast",       "collisions",
    "rx_length_errors", "rx_over_errors",    "rx_crc_errors",     "rx_frame_errors", "rx_fifo_errors",
    "rx_missed_errors", "tx_aborted_errors", "tx_carrier_errors", "tx_fifo_errors",  "tx_heartbeat_errors",
    "tx_window_errors", "rx_compressed",     "tx_compressed",     "rx_nohandler"};

// InfiniBand's own counters stop at their largest value.
bool is_saturated(std::string_view name, uint64_t value) {
  if (name == "local_link_integrity_errors" || name == "excessive_buffer_overrun_errors") return value == 15;
  if (name.starts_with("link_") || name.ends_with("constraint_errors")) return value == UINT8_MAX;
  const bool is_wide = name.ends_with("_data") || name.ends_with("_packets") || name.ends_with("_wait");
  return value == (is_wide ? UINT32_MAX : UINT16_MAX);
}

std::string text_of(std::string_view attribute) { return std::string(ByteCursor(attribute).c_string()); }

}  // namespace

void DeviceCounters::read_interfaces(const Filter& is_wanted, Values& values) {
  if (!route_) route_.emplace(NETLINK_ROUTE);
  route_->ask(RTM_GETLINK, NLM_F_DUMP, std::string(sizeof(ifinfomsg), '\0'), [&](std::string_view message) {
    ByteCursor cursor(message);
    const auto index = static_cast<uint64_t>(cursor.next<ifinfomsg>().ifi_index);
    const std::string start = sformat("net/{}/", text_of(Netlink::attribute(cursor.rest(), IFLA_IFNAME)));
    if (!is_wanted(start)) return;
    ByteCursor counters(Netlink::attribute(cursor.rest(), IFLA_STATS64));
    for (const char* const name : kInterfaceCounters) {
      const uint64_t value = counters.u64();
      if (!counters.overran() && is_wanted(start + name)) values[start + name] = {value, index};
    }
  });
}

std::map<std::string, uint64_t> DeviceCounters::ask_hardware([[maybe_unused]] const std::string& device,
                                                             [[maybe_unused]] uint32_t port) {
  std::map<std::string, uint64_t> values;
#if LINUX_VERSION_CODE >= KERNEL_VERSION(5, 3, 0)
  if (!rdma_) rdma_.emplace(NETLINK_RDMA);
  std::optional<uint32_t> index;
  rdma_->ask(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET), NLM_F_DUMP, {},
             [&](std::string_view message) {
               if (text_of(Netlink::attribute(message, RDMA_NLDEV_ATTR_DEV_NAME)) == device)
                 index = ByteCursor(Netlink::attribute(message, RDMA_NLDEV_ATTR_DEV_INDEX)).u32();
             });
  if (!index) return values;
  const auto add = [&](int /*type*/, std::string_view entry) {
    values[text_of(Netlink::attribute(entry, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME))] =
        ByteCursor(Netlink::attribute(entry, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE)).u64();
  };
  rdma_->ask(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_STAT_GET), 0,
             Netlink::number_attribute(RDMA_NLDEV_ATTR_DEV_INDEX, *index) +
                 Netlink::number_attribute(RDMA_NLDEV_ATTR_PORT_INDEX, port),
             [&](std::string_view message) {
               Netlink::for_each_attribute(Netlink::attribute(message, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS), add);
             });
#endif
  return values;
}

void DeviceCounters::read_port(const std::string& device, const std::string& port, ReadPoint point,
                               const Filter& is_wanted, Values& values) {
  const std::string start = sformat("rdma/{}/{}/", device, port);
  const std::string directory = sformat("{}/{}/ports/{}", kRdmaDevices, device, port);
  struct stat status {};
  if (!is_wanted(start) || stat(directory.c_str(), &status) != 0) return;
  const auto number_in = [&](const char* kind, const std::string& name) {
    return parse_number<uint64_t>(read_setting(sformat("{}/{}/{}", directory, kind, name)));
  };
  // The kernel asks the device at each read of these.
  for (const std::string& name : names_in(directory + "/counters")) {
    if (const auto value = is_wanted(start + name) ? number_in("counters", name) : std::nullopt)
      values[start + name] = {*value, status.st_ino, 0, is_saturated(name, *value)};
  }
  const auto lifespan = static_cast<int64_t>(number_in("hw_counters", "lifespan").value_or(0)) * kMillisecond;
  const auto fresh = point == ReadPoint::kHardware
                         ? ask_hardware(device, parse_number<uint32_t>(port).value_or(0))
                         : std::map<std::string, uint64_t>();
  for (const std::string& name : names_in(directory + "/hw_counters")) {
    if (name == "lifespan" || !is_wanted(start + name)) continue;
    if (const auto found = fresh.find(name); found != fresh.end()) {
      values[start + name] = {found->second, status.st_ino};
    } else if (const auto value = number_in("hw_counters", name)) {
      values[start + name] = {*value, status.st_ino, lifespan};
    }
  }
}

DeviceCounters::Values DeviceCounters::read(ReadPoint point, const Filter& is_wanted) {
  Values values;
  if (is_wanted("net/")) read_interfaces(is_wanted, values);
  for (const std::string& device : is_wanted("rdma/") ? names_in(kRdmaDevices) : std::vector<std::string>()) {
    for (const std::string& port : names_in(sformat("{}/{}/ports", kRdmaDevices, device)))
      read_port(device, port, point, is_wanted, values);
  }
  return values;
}

}  // namespace opaline
