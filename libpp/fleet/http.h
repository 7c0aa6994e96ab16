#pragma once

#include <memory>
#include <string>
#include <vector>

namespace opaline {

// HTTP and HTTPS through libcurl, on a connection that is kept. Certificates are always verified, against
// those in SSL_CERT_FILE if that is set. Use from one thread.
class Http {
 public:
  struct Response {
    long status = 0;
    std::string body;
  };

  // `credentials` is "user:password", or empty. Throws Error without libcurl.
  explicit Http(const std::string& credentials);

  // Throws Error if no whole response comes.
  Response post(const std::string& url, const std::vector<std::string>& headers, std::string_view body);
  std::string escape(std::string_view text);

 private:
  std::shared_ptr<void> handle_;
};

}  // namespace opaline
