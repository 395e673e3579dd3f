#pragma once

// Pages of memory. A range starts at a page's first byte, and `munmap` frees what is mapped here.

#include <cstddef>

namespace headrace::platform {

/// It is 4 kB on x86-64, but 4, 16 or 64 kB on AArch64.
size_t page_size();
size_t physical_memory();

/// Zeroed pages that can be read and written. Null if there are none.
char* map_pages(size_t bytes);
/// The same, for a range of which little will be written: the system sets no memory aside for it.
char* map_sparse_pages(size_t bytes);

void prefer_huge_pages(void* start, size_t bytes);
/// Gives the memory back, and keeps the addresses. A file's pages are read again when they are next
/// touched, and any others lose their contents.
void discard_pages(void* start, size_t bytes);

/// Turns pages into which machine code has been written into read-only ones that every thread may
/// run. On failure it returns false and sets `errno`.
bool make_executable(char* start, size_t bytes);

/// Has the C library give its free memory back to the system.
void trim_heap();
/// False for a thread for which the C library could not reserve a heap, and which therefore gets a
/// whole page for each allocation.
bool thread_has_heap();

}  // namespace headrace::platform
