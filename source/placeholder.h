#pragma once

namespace tdnn {

// An aligned address for a buffer that is wanted but never touched, as while a call is only being
// planned. Null would mean "not wanted".
inline void* placeholder() {
  alignas(256) static char byte;
  return &byte;
}

}  // namespace tdnn
