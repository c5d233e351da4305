// The three classic goroutine leaks, each found with a dump and then fixed. See docs/debugging.md.
#include <goro/goro.hpp>

using namespace std::chrono_literals;

// A send that nobody receives: the caller has timed out and gone.

goro::task<> look_up(goro::send_chan<int> answer) {
  co_await goro::sleep(5ms);
  co_await answer.send(42);
}

goro::task<> ask_impatiently() {
  const goro::chan<int> answer;
  goro::go(look_up, answer);
  (void)co_await goro::timeout(0ms, answer.recv());
}

goro::task<> ask_with_room_for_the_answer() {
  const goro::chan<int> answer(1);
  goro::go(look_up, answer);
  (void)co_await goro::timeout(0ms, answer.recv());
}

// A receive that nobody sends to: the producer has returned without closing the channel.

goro::task<> consume(goro::recv_chan<int> jobs) {
  while (auto job = co_await jobs.recv()) {}
}

goro::task<> produce() {
  const goro::chan<int> jobs;
  goro::go(consume, jobs);
  co_await jobs.send(1);
}

goro::task<> produce_and_close() {
  const goro::chan<int> jobs;
  const goro::defer close{[&] { jobs.close(); }};
  goro::go(consume, jobs);
  co_await jobs.send(1);
}

// A loop with no way out: nothing tells the heartbeat that its session is over.

goro::task<> heartbeat() {
  const goro::ticker beats(1min);
  for (;;) co_await beats.tick();
}

goro::task<> open_session() {
  goro::go(heartbeat);
  co_await goro::yield();
}

goro::task<> open_session_with_a_context() {
  const auto session = goro::context().with_cancel();
  const goro::defer end{[&] { session.cancel(); }};
  goro::go([session]() -> goro::task<> { (void)co_await goro::with(session, heartbeat()); });
  co_await goro::yield();
}

/// Serves 100 requests, gives their goroutines time to end, and shows those that have not.
goro::task<> check(const char* name, goro::task<> (*request)()) {
  for (int i = 0; i < 100; ++i) co_await request();
  for (int i = 0; i < 50 && goro::num_goroutines() > 1; ++i) co_await goro::sleep(1ms);
  const std::size_t left = goro::num_goroutines() - 1;
  fmt::print("== {} leaves {} goroutines\n{}", name, left, left > 0 ? goro::dump() : "");
}

int main() {
  goro::run({.procs = 1}, check, "ask_impatiently", ask_impatiently);
  goro::run({.procs = 1}, check, "ask_with_room_for_the_answer", ask_with_room_for_the_answer);
  goro::run({.procs = 1}, check, "produce", produce);
  goro::run({.procs = 1}, check, "produce_and_close", produce_and_close);
  goro::run({.procs = 1}, check, "open_session", open_session);
  goro::run({.procs = 1}, check, "open_session_with_a_context", open_session_with_a_context);
}

// Output:
// == ask_impatiently leaves 100 goroutines
// ...
//   likely leak: nobody else holds the channel
// ...
// == ask_with_room_for_the_answer leaves 0 goroutines
// == produce leaves 100 goroutines
// ...
//   likely leak: nobody else holds the channel
// ...
// == produce_and_close leaves 0 goroutines
// == open_session leaves 100 goroutines
// ...
// == open_session_with_a_context leaves 0 goroutines
