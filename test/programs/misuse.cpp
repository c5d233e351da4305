// Mistakes that must not compile, each beside the fix that its message gives. check_compile.py
// turns them on one at a time; with none on, this is a program that must work.
#include <goro/goro.hpp>

#include <string>

namespace {

struct parcel {
  std::string contents;
};

goro::task<> send_one(goro::send_chan<int> out) { co_await out.send(1); }
goro::task<goro::result<>> succeed() { co_return {}; }

goro::task<bool> start_a_called_task() {
  const goro::chan<int> numbers;
#ifdef CALLED_TASK
  // Refused: write goro::go(f, a) instead of goro::go(f(a))
  goro::go(send_one(numbers));
#else
  goro::go(send_one, numbers);
#endif
  const auto number = co_await numbers.recv();
  co_return number == 1;
}

goro::task<bool> drop_a_result() {
#ifdef DROPPED_RESULT
  // Refused: start it with goro::spawn or in a goro::scope
  goro::go(succeed);
#endif
  const auto outcome = co_await goro::spawn(succeed);
  co_return outcome.has_value();
}

goro::task<bool> send_on_a_receiving_end() {
  const goro::chan<int> numbers(1);
  const goro::recv_chan<int> in = numbers;
#ifdef SEND_ON_RECV_CHAN
  // Refused: use a send_chan, or the chan itself
  co_await in.send(1);
#else
  co_await numbers.send(1);
#endif
#ifdef RECV_ON_SEND_CHAN
  // Refused: use a recv_chan, or the chan itself
  const auto number = co_await goro::send_chan<int>(numbers).recv();
#else
  const auto number = co_await in.recv();
#endif
  co_return number == 1;
}

goro::task<bool> forget_to_await() {
  const goro::chan<int> numbers(2);
#ifdef UNAWAITED_SEND
  // Refused: write co_await before it
  numbers.send(1);
#else
  co_await numbers.send(1);
#endif
#ifdef UNAWAITED_TASK
  // Refused: write co_await before it
  send_one(numbers);
#else
  co_await send_one(numbers);
#endif
  co_return numbers.size() == 2;
}

goro::task<bool> await_with_an_owning_lambda(std::string text) {
#ifdef OWNING_LAMBDA
  // Refused by GCC 12: pass goro::moved(name)
  const auto copy = co_await goro::blocking([text] { return text; });
#else
  auto give_text = [text] { return text; };
  const auto copy = co_await goro::blocking(goro::moved(give_text));
#endif
  co_return copy == text;
}

goro::task<bool> await_with_an_owning_aggregate(std::string text) {
  const goro::chan<parcel> parcels(1);
#ifdef OWNING_AGGREGATE
  // Refused by GCC 12: send with c.emplace(args...)
  co_await parcels.send(parcel{text});
#else
  co_await parcels.emplace(text);
#endif
  const auto received = co_await parcels.recv();
  co_return received.value().contents == text;
}

goro::task<bool> app() {
  const std::string long_text(100, 'x');
  bool well = co_await start_a_called_task();
  well &= co_await drop_a_result();
  well &= co_await send_on_a_receiving_end();
  well &= co_await forget_to_await();
  well &= co_await await_with_an_owning_lambda(long_text);
  well &= co_await await_with_an_owning_aggregate(long_text);
  co_return well;
}

}  // namespace

int main() { fmt::print("{}\n", goro::run(app) ? "all is well" : "a fix misbehaved"); }
