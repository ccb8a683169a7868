#pragma once

namespace towline::win32 {

// Whether Windows counts a network that is in use as Public. False when it cannot say. It blocks.
bool on_public_network();

}  // namespace towline::win32
