#pragma once

namespace towline::upgrade {

// Converts a T to its record in the handover, and back. A class whose state outlasts an upgrade has this as a friend,
// and knows nothing else of it.
template <class T>
struct Conversion;

}  // namespace towline::upgrade
