// Memory that the CPU addresses directly.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "memory/memory.hpp"

namespace datadist {

// `keeper` keeps `bytes` valid. It is dropped by the thread that unregisters the memory.
std::unique_ptr<Memory> borrow_host_memory(std::span<std::byte> bytes,
                                           std::shared_ptr<void> keeper);

// Maps another process's pool, unless that process could crash this one or bill it for the pages.
// Does not keep or close `fd`.
std::unique_ptr<Memory> map_memfd(int fd);

}  // namespace datadist
