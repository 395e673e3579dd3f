# Libraries that every folder uses. A folder's own are in its libraries.cmake.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
