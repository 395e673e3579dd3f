#pragma once

// As much of the zip format as NumPy uses: stored and deflated members, with 64-bit sizes.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::formats {

struct ZipMember {
  std::string name;
  /// Points into the archive.
  std::string_view stored;
  bool is_deflated = false;
  uint64_t size = 0;
  uint32_t crc = 0;

  /// Throws DataLoss if the CRC fails.
  std::string contents() const;
};

bool is_zip(std::string_view bytes);
/// Throws DataLoss.
std::vector<ZipMember> parse_zip(std::string_view bytes);

class ZipWriter {
 public:
  void add(std::string_view name, std::string_view contents);
  std::string finish();

 private:
  std::string bytes_;
  std::string directory_;
  uint64_t count_ = 0;
};

}  // namespace headrace::formats
