#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace toposc {

// A hash table in one array, from a 32-bit key to an id that is not negative. A key may have several ids.
template <typename Id>
class IdMap {
 public:
  static constexpr Id kNone{-1};

  Id find(uint32_t key, const auto& is_wanted) const {
    if (slots_.empty()) return kNone;
    for (size_t at = home_of(key); slots_[at].id != kNone; at = next(at)) {
      if (slots_[at].key == key && is_wanted(slots_[at].id)) return slots_[at].id;
    }
    return kNone;
  }
  Id find(uint32_t key) const {
    return find(key, [](Id) { return true; });
  }

  Id add(uint32_t key, Id id) {
    if (2 * ++count_ > slots_.size()) {
      for (const Slot& slot :
           std::exchange(slots_, std::vector<Slot>(slots_.empty() ? 32 : 4 * slots_.size()))) {
        if (slot.id != kNone) place(slot);
      }
    }
    place({key, id});
    return id;
  }

 private:
  struct Slot {
    uint32_t key = 0;
    Id id = kNone;
  };

  size_t home_of(uint32_t key) const { return uint64_t{key * 0x9E3779B9U} * slots_.size() >> 32; }
  size_t next(size_t at) const { return (at + 1) & (slots_.size() - 1); }
  void place(Slot slot) {
    size_t at = home_of(slot.key);
    while (slots_[at].id != kNone) at = next(at);
    slots_[at] = slot;
  }

  std::vector<Slot> slots_;
  size_t count_ = 0;
};

}  // namespace toposc
