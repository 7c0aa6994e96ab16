#include "libpp/clickhouse.h"

#include <cerrno>

#include "libdb/session.h"
#include "libutil/compress.h"
#include "libutil/error.h"
#include "libutil/text.h"

namespace opaline {
namespace {

constexpr const char* kCredentialsRemedy =
    "give USER:PASSWORD in a file with --credentials, or in OPALINE_FLEET_CREDENTIALS";

std::string read_credentials(const FleetAddress& address) {
  const char* const variable = std::getenv("OPALINE_FLEET_CREDENTIALS");
  const auto text = address.credentials_file.empty() ? std::string(variable == nullptr ? "" : variable)
                                                     : read_file(address.credentials_file, 4096);
  if (!text) throw file_error("cannot read " + address.credentials_file, errno);
  std::string_view rest = trim(without_byte_order_mark(*text));
  const std::string_view line = take_line(rest);
  if ((!line.empty() || !address.credentials_file.empty()) &&
      (line.find(':') == std::string_view::npos || !rest.empty() ||
       line.find('\0') != std::string_view::npos))
    throw Error("bad credentials", "they are not one line of USER:PASSWORD in UTF-8", kCredentialsRemedy);
  return std::string(line);
}

std::string remedy_for(std::string_view message) {
  const auto has_code = [&](std::initializer_list<int> codes) {
    return std::ranges::any_of(codes, [&](int code) {
      return message.starts_with(sformat("Code: {},", code)) ||
             message.starts_with(sformat("Code: {}.", code));
    });
  };
  if (has_code({60, 81})) return "create the tables with 'oppush --init URL'";
  if (has_code({192, 193, 194, 516})) return kCredentialsRemedy;
  if (has_code({32, 209, 210, 279}))
    return "a shard is down, and there is no whole result without it; bring it back";
  return "see the server's log";
}

}  // namespace

void RowReader::check(uint64_t more_bytes) const {
  if (cursor_.overran() || more_bytes > cursor_.rest().size())
    throw Error("cannot read the server's answer", "it is cut short, or is not from Opaline's tables",
                "check the address");
}

uint64_t RowReader::length() {
  const std::string_view rest = cursor_.rest();
  const char* end = rest.begin();
  check(1);
  const uint64_t size = protozero::decode_varint(&end, rest.end());
  cursor_.take(static_cast<uint64_t>(end - rest.begin()));
  check(size);
  return size;
}

std::string sql_text(std::string_view text) { return sformat("unhex('{}')", to_hex(text)); }

const std::string& sql_name(std::string_view what, const std::string& name) {
  if (name.empty() || !std::ranges::all_of(
                          name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; }))
    throw Error(sformat("bad name for a {}", what),
                sformat("'{}' is not only letters, digits, - and _", name));
  return name;
}

ClickHouse::ClickHouse(const FleetAddress& address, const Notify& notify) : http_(read_credentials(address)) {
  const std::string& url = address.url;
  // The address is not repeated here, since it may hold the password.
  if (url.find_first_of("@?") != std::string::npos)
    throw Error("bad address for the fleet",
                "it has a user or parameters, and other users can see a command line", kCredentialsRemedy);
  if (!url.starts_with("http://") && !url.starts_with("https://"))
    throw Error("bad address for the fleet", sformat("'{}' does not start with http:// or https://", url),
                "write http://HOST:8123[/DATABASE]");
  const size_t host = url.find("//") + 2;
  server_ = url.substr(0, url.find('/', host));
  if (const std::string path = url.substr(server_.size()); path.size() > 1)
    database_ = sql_name("database", path.substr(1, path.size() - (path.ends_with('/') ? 2 : 1)));
  const bool is_local =
      std::ranges::any_of(std::array{"127.", "localhost:", "[::1]"},
                          [&](const char* start) { return url.substr(host).starts_with(start); });
  if (url.starts_with("http:") && !is_local && !read_credentials(address).empty())
    notify("over http:// the password travels unencrypted; use https://");
}

std::string ClickHouse::send(const std::string& parameters, const std::vector<std::string>& headers,
                             std::string_view body) {
  constexpr size_t kLongestMessage = 600;
  // Otherwise an error could come in the middle of a result, behind a status of success.
  Http::Response response =
      http_.post(sformat("{}/?wait_end_of_query=1&{}", server_, parameters), headers, body);
  if (response.status == 200) return std::move(response.body);
  std::string message(trim(response.body.substr(0, kLongestMessage)));
  std::ranges::replace(message, '\n', ' ');
  throw Error(sformat("{} answered with status {}", server_, response.status), message,
              response.status == 401 ? kCredentialsRemedy : remedy_for(message));
}

void ClickHouse::execute(const std::string& sql) { send("", {}, sql); }

RowReader ClickHouse::select(const std::string& sql, std::span<const uint64_t> ids) {
  const std::string parameters = sformat("database={}&skip_unavailable_shards=0", database_);
  const std::string query = sql + " FORMAT RowBinary";
  if (ids.empty()) return RowReader(send(parameters, {}, query));
  const std::string boundary = sformat("{:016x}{:016x}", db::random_id(), db::random_id());
  RowWriter body{sformat(
      "--{}\r\nContent-Disposition: form-data; name=\"wanted\"; filename=\"wanted\"\r\n\r\n", boundary)};
  for (const uint64_t id : ids) body.add(id);
  append_format(body.bytes, "\r\n--{}--\r\n", boundary);
  return RowReader(send(sformat("{}&wanted_structure=id+UInt64&wanted_format=RowBinary&query={}", parameters,
                                http_.escape(query)),
                        {"Content-Type: multipart/form-data; boundary=" + boundary}, body.bytes));
}

void ClickHouse::insert(std::string_view table, const RowWriter& rows) {
  if (rows.bytes.empty()) return;
  send(sformat("database={}&insert_distributed_sync=1&query=INSERT+INTO+{}+FORMAT+RowBinary", database_,
               table),
       {"Content-Encoding: gzip", "Content-Type: application/octet-stream"}, gzip(rows.bytes, 1));
}

}  // namespace opaline
