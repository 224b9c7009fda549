#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace tdnn::gpu {

// Makes a value for each key, on first use. Threads make those of different keys side by side.
template <class Key, class Value>
class Memo {
 public:
  template <class Make>
  const Value& get(const Key& key, Make make) const {
    std::unique_lock all(mutex_);
    Entry& entry = entries_[key];
    all.unlock();
    const std::lock_guard own(entry.mutex);
    if (!entry.value) entry.value.reset(new Value(make()));
    return *entry.value;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::unique_ptr<Value> value;
  };
  mutable std::mutex mutex_;
  mutable std::map<Key, Entry> entries_;
};

}  // namespace tdnn::gpu
