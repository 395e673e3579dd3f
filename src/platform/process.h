#pragma once

// This process: its program, its memory, and its files that have no name.

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace headrace::platform {

/// Empty if the system does not say.
std::string program_path();

/// The most memory that the process has held, in bytes.
int64_t peak_memory();
/// Lowers that peak to what it holds now, if the system allows.
void reset_peak_memory();

/// Opens a new file on the file system of `folder`, which is gone once it is closed. The other
/// arguments and the result are those of `open`; with O_EXCL, it can never be given a name.
int open_unnamed(const char* folder, int flags, mode_t mode);
/// A path that leads to an open file, even to one without a name, if /proc is mounted.
std::string path_of_descriptor(int descriptor);

}  // namespace headrace::platform
