#pragma once

#include <map>
#include <memory>

namespace towline {

// A cache that does not own its objects: get() returns the same object for a key while something else keeps it alive.
template <class Key, class T>
class WeakCache {
 public:
  template <class Make>
  std::shared_ptr<T> get(const Key& key, const Make& make) {
    auto& weak = items_[key];
    auto item = weak.lock();
    if (!item) weak = item = make();
    return item;
  }

  // Drops the keys whose objects are gone.
  void sweep() {
    std::erase_if(items_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  std::map<Key, std::weak_ptr<T>> items_;
};

}  // namespace towline
