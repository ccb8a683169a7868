#include "proxy/event/mailbox.hpp"

#include <ranges>

namespace towline::event {

void Mailbox::post(Task task) {
  auto* letter = new Letter{.task = std::move(task), .earlier = newest_};
  while (!newest_.compare_exchange_weak(letter->earlier, letter)) {
  }
  wake();
}

std::vector<Task> Mailbox::take_all() {
  std::vector<Task> tasks;
  for (std::unique_ptr<Letter> letter(newest_.exchange(nullptr)); letter; letter.reset(letter->earlier))
    tasks.push_back(std::move(letter->task));
  return tasks;
}

void Mailbox::deliver() {
  auto tasks = take_all();
  for (auto& task : std::views::reverse(tasks)) task();
}

}  // namespace towline::event
