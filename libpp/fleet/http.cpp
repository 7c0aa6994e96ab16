#include "libpp/fleet/http.h"

#include "config.h"
#include "libutil/error.h"

#ifdef HAVE_CURL_CURL_H
#include <curl/curl.h>
#include <dlfcn.h>

#include <array>

namespace opaline {
namespace {

// Loaded on demand: with its TLS library, that takes longer than a whole local report.
void* curl_function(const char* name) {
  static void* const library = dlopen("libcurl.so.4", RTLD_NOW);
  if (library == nullptr) throw Error("cannot reach a fleet", "libcurl.so.4 is missing", "install libcurl4");
  return dlsym(library, name);
}

#define OPALINE_CURL(name) reinterpret_cast<decltype(&curl_##name)>(curl_function("curl_" #name))

size_t append_body(char* bytes, size_t size, size_t count, void* body) {
  static_cast<std::string*>(body)->append(bytes, size * count);
  return size * count;
}

}  // namespace

Http::Http(const std::string& credentials) : handle_(OPALINE_CURL(easy_init)(), OPALINE_CURL(easy_cleanup)) {
  const auto set = [&](CURLoption option, auto value) {
    OPALINE_CURL(easy_setopt)(handle_.get(), option, value);
  };
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, 10L);
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, 600L);
  set(CURLOPT_WRITEFUNCTION, append_body);
  if (!credentials.empty()) set(CURLOPT_USERPWD, credentials.c_str());
  if (const char* const authorities = std::getenv("SSL_CERT_FILE")) set(CURLOPT_CAINFO, authorities);
}

Http::Response Http::post(const std::string& url, const std::vector<std::string>& headers,
                          std::string_view body) {
  const auto set = [&](CURLoption option, auto value) {
    OPALINE_CURL(easy_setopt)(handle_.get(), option, value);
  };
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> list(
      OPALINE_CURL(slist_append)(nullptr, "Expect:"), OPALINE_CURL(slist_free_all));
  for (const std::string& header : headers) OPALINE_CURL(slist_append)(list.get(), header.c_str());
  Response response;
  std::array<char, CURL_ERROR_SIZE> detail{};
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_HTTPHEADER, list.get());
  set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
  set(CURLOPT_POSTFIELDS, body.empty() ? "" : body.data());
  set(CURLOPT_WRITEDATA, &response.body);
  set(CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = OPALINE_CURL(easy_perform)(handle_.get());
  set(CURLOPT_ERRORBUFFER, nullptr);
  if (code != CURLE_OK) {
    throw Error("cannot reach " + url.substr(0, url.find("/?")),
                detail[0] != '\0' ? detail.data() : OPALINE_CURL(easy_strerror)(code),
                code == CURLE_PEER_FAILED_VERIFICATION
                    ? "use the name in its certificate, and give its authority in SSL_CERT_FILE"
                    : "check the address, and that ClickHouse's HTTP port is open");
  }
  OPALINE_CURL(easy_getinfo)(handle_.get(), CURLINFO_RESPONSE_CODE, &response.status);
  return response;
}

std::string Http::escape(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      OPALINE_CURL(easy_escape)(handle_.get(), text.data(), static_cast<int>(text.size())),
      OPALINE_CURL(free));
  return escaped.get();
}

}  // namespace opaline
#else
opaline::Http::Http(const std::string& /*credentials*/) {
  throw Error("cannot reach a fleet", "this build has no libcurl",
              "use a build that is not all static, on a host that sees the sessions");
}
opaline::Http::Response opaline::Http::post(const std::string&, const std::vector<std::string>&,
                                            std::string_view) {
  return {};
}
std::string opaline::Http::escape(std::string_view) { return {}; }
#endif
