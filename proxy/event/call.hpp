#pragma once

namespace towline::event {

// A call of one method of one object, which can wait in one CallQueue at a time. Destroying it cancels it. Queuing it
// allocates nothing.
class Call {
 public:
  // The method may destroy its object.
  template <auto Method, class T>
  static Call to(T* object) {
    return {[](void* called) { (static_cast<T*>(called)->*Method)(); }, object};
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { cancel(); }

  [[nodiscard]] bool queued() const { return next_ != this; }
  void cancel() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  friend class CallQueue;

  Call(void (*function)(void*), void* object) : function_(function), object_(object) {}

  void (*function_)(void*);
  void* object_;
  Call* previous_ = this;
  Call* next_ = this;
};

// Calls in the order in which they were queued.
class CallQueue {
 public:
  [[nodiscard]] bool empty() const { return !ring_.queued(); }

  // Does nothing if `call` waits already.
  void push(Call& call) {
    if (call.queued()) return;
    call.previous_ = ring_.previous_;
    call.next_ = &ring_;
    ring_.previous_ = call.previous_->next_ = &call;
  }
  void take_all_from(CallQueue& other) {
    while (!other.empty()) push(other.pop());
  }
  void run_first() {
    const auto& call = pop();
    call.function_(call.object_);
  }
  // Also runs those that are queued meanwhile.
  void run_all() {
    while (!empty()) run_first();
  }

 private:
  Call& pop() {  // NOLINT(readability-make-member-function-const): it changes the ring
    auto& first = *ring_.next_;
    first.cancel();
    return first;
  }

  Call ring_{nullptr, nullptr};  // stands between the last call and the first
};

}  // namespace towline::event
