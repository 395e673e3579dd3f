#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "hotspots/address_space.h"
#include "hotspots/arch.h"

namespace headrace::hotspots {

/// Sets `frames` to where each function on a stack is, innermost first. `stack` is a copy of the
/// memory from the stack pointer up. Returns whether the thread's first function was reached.
bool unwind(const AddressSpace& space, const Registers& registers, std::span<const uint8_t> stack,
            std::vector<Location>& frames);

}  // namespace headrace::hotspots
