#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <functional>

#include "proxy/base/memory.hpp"

namespace towline::memory {
namespace {

struct InheritedFile {
  std::span<char> bytes;
  std::atomic<std::size_t> blocks = 0;
};

InheritedFile& inherited_file() {
  static InheritedFile instance;
  return instance;
}

Block inherited_block(char* bytes, std::size_t size) {
  ++inherited_file().blocks;
  return {bytes, Free{.inherited = size}};
}

}  // namespace

void give_back() {
  malloc_trim(0);
}

Block map_inherited(int descriptor, std::size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (start == MAP_FAILED) return nullptr;
  inherited_file().bytes = {static_cast<char*>(start), size};
  return inherited_block(static_cast<char*>(start), 1);  // so that releasing it discards no page of the other blocks
}

Block keep(std::span<const char> bytes) {
  const auto file = inherited_file().bytes;
  const std::less<> before;
  const bool inside = inherited_file().blocks > 0 && !before(bytes.data(), file.data()) &&
                      before(bytes.data(), std::to_address(file.end()));
  if (!inside || bytes.size() <= kSmallPayload) return copy_payload(bytes);
  return inherited_block(&file[static_cast<std::size_t>(bytes.data() - file.data())], bytes.size());
}

void release_inherited(std::span<char> bytes) {
  discard_pages(bytes);
  if (auto& file = inherited_file(); --file.blocks == 0) munmap(file.bytes.data(), file.bytes.size());
}

void discard_pages(std::span<char> bytes) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* first = bytes.data();
  auto size = bytes.size();
  if (std::align(page, page, first, size) == nullptr) return;
  size -= size % page;
  // The first frees the pages of a file, and the second those of the heap.
  if (madvise(first, size, MADV_REMOVE) != 0) madvise(first, size, MADV_DONTNEED);
}

}  // namespace towline::memory
