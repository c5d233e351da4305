// Goroutines inside a libuv loop. A timer on the loop starts them, they compute on the runtime's
// threads, and their results come back to the loop's thread through a channel and a uv_async_t.
#include <goro/goro.hpp>

#include <uv.h>

#include <thread>

struct answer {
  int limit, primes;
};

goro::task<answer> count_primes(int limit) {
  int primes = 0;
  for (int n = 2; n < limit; ++n) {
    int divisor = 2;
    while (divisor * divisor <= n && n % divisor != 0) ++divisor;
    if (divisor * divisor > n) ++primes;
  }
  co_return answer{limit, primes};
}

class host {
 public:
  explicit host(uv_loop_t* loop) {
    timer_.data = doorbell_.data = this;
    uv_async_init(loop, &doorbell_, [](uv_async_t* bell) { of(bell).collect(); });
    uv_timer_init(loop, &timer_);
    uv_timer_start(&timer_, [](uv_timer_t* timer) { of(timer).start_next(); }, 0, 1);
  }

 private:
  static constexpr int last_limit = 100'000;

  static host& of(const auto* handle) { return *static_cast<host*>(handle->data); }
  static void close(auto& handle) { uv_close(reinterpret_cast<uv_handle_t*>(&handle), nullptr); }

  void start_next() {
    limit_ *= 10;
    ++outstanding_;
    goroutines_.spawn(count_primes, limit_).on_done([this](const goro::join_handle<answer>& ended) {
      finished_.try_send(ended).value();
      uv_async_send(&doorbell_);  // The one libuv call that is safe on any thread.
    });
    if (limit_ == last_limit) close(timer_);
  }

  void collect() {
    const char* const where = std::this_thread::get_id() == loop_thread_ ? "the loop's" : "another";
    for (; auto ended = finished_.try_recv(); --outstanding_) {
      const answer got = ended->get();
      fmt::print("{} primes below {}, on {} thread\n", got.primes, got.limit, where);
    }
    if (outstanding_ > 0 || limit_ < last_limit) return;
    goroutines_.shutdown();  // First, since a callback may still be ringing.
    close(doorbell_);
  }

  uv_timer_t timer_{};
  uv_async_t doorbell_{};
  std::thread::id loop_thread_ = std::this_thread::get_id();
  int limit_ = 100, outstanding_ = 0;
  goro::chan<goro::join_handle<answer>> finished_{goro::unbounded};
  goro::runtime goroutines_;
};

int main() {
  host program(uv_default_loop());
  uv_run(uv_default_loop(), UV_RUN_DEFAULT);
  return uv_loop_close(uv_default_loop());
}

// Output, in any order:
// 168 primes below 1000, on the loop's thread
// 1229 primes below 10000, on the loop's thread
// 9592 primes below 100000, on the loop's thread
