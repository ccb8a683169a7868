#pragma once

#include "proxy/os/win32_windows.hpp"
// After windows.h, which they need.
#include <objbase.h>
#include <oleauto.h>

namespace towline::win32 {

// Lets this thread use COM. Declare it before the objects, so that it outlives them.
class ComSession {
 public:
  ComSession() = default;
  ComSession(const ComSession&) = delete;
  ComSession& operator=(const ComSession&) = delete;
  ~ComSession() {
    if (result_ >= 0) CoUninitialize();
  }

 private:
  HRESULT result_ = CoInitializeEx(nullptr, COINIT_APARTMENTTHREADED | COINIT_DISABLE_OLE1DDE);
};

struct ComReleaser {
  void operator()(IUnknown* object) const { object->Release(); }
};

template <class Interface>
using ComObject = std::unique_ptr<Interface, ComReleaser>;
using ComString = Owned<BSTR, SysFreeString>;

// These two return null if they fail.
template <class Interface>
ComObject<Interface> com_create(const CLSID& kind) {
  void* made = nullptr;
  CoCreateInstance(kind, nullptr, CLSCTX_ALL, __uuidof(Interface), &made);
  return ComObject<Interface>(static_cast<Interface*>(made));
}

template <class Interface>
ComObject<Interface> com_cast(IUnknown* object) {
  void* other = nullptr;
  if (object != nullptr) object->QueryInterface(__uuidof(Interface), &other);
  return ComObject<Interface>(static_cast<Interface*>(other));
}

// A property of `object`. It is zero, or a null object, if either cannot be had.
template <class Interface, class Base, class Value>
auto com_get(const ComObject<Interface>& object, HRESULT (Base::*getter)(Value*)) {
  Value value{};  // NOLINT(bugprone-invalid-enum-default-initialization): then it equals none of the values
  if (object) (object.get()->*getter)(&value);
  if constexpr (std::is_same_v<Value, BSTR>) {
    const ComString owner(value);
    return value == nullptr ? std::string() : narrow(value);
  } else if constexpr (std::is_pointer_v<Value>) {
    return ComObject<std::remove_pointer_t<Value>>(value);
  } else {
    return value;
  }
}

}  // namespace towline::win32
