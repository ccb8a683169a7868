#pragma once

#include <uv.h>

#include <memory>

namespace towline::event {

template <class T>
uv_handle_t* as_handle(T* handle) {
  return reinterpret_cast<uv_handle_t*>(handle);
}

template <class T>
uv_stream_t* as_stream(T* handle) {
  return reinterpret_cast<uv_stream_t*>(handle);
}

// Closes `handle` and frees it in the close callback, since libuv needs the memory until then. Callbacks that arrive
// meanwhile see a null `data`.
template <class T>
void close_and_delete(T* handle) {
  handle->data = nullptr;
  uv_close(as_handle(handle), [](uv_handle_t* closed) { delete reinterpret_cast<T*>(closed); });
}

template <class T>
struct HandleCloser {
  void operator()(T* handle) const { close_and_delete(handle); }
};

// Owns an initialised libuv handle.
template <class T>
using Handle = std::unique_ptr<T, HandleCloser<T>>;

// Allocates a handle and initialises it with `init`. On failure, returns null and leaves libuv's code in `status`.
template <class T, class Init>
Handle<T> make_handle(void* owner, int& status, Init init) {
  auto handle = std::make_unique<T>();
  status = init(handle.get());
  if (status != 0) return nullptr;
  handle->data = owner;
  return Handle<T>(handle.release());
}

}  // namespace towline::event
