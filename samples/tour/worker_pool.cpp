// Three workers take jobs at a limited rate. The first error cancels the rest of the scope.
#include <goro/goro.hpp>

#include <system_error>

using namespace std::chrono_literals;

goro::task<goro::result<>> fetch(int page) {
  co_await goro::sleep(25ms);
  if (page == 7) co_return std::errc::permission_denied;
  co_return {};
}

// There is no context to pass or to check: once the scope is cancelled, any wait ends the loop.
goro::task<> feed(goro::send_chan<int> pages) {
  goro::ticker limit(10ms);
  for (int page = 1; page <= 1'000'000; ++page) {
    co_await limit.tick();
    co_await pages.send(page);
  }
  pages.close();
}

goro::task<goro::result<>> work(goro::recv_chan<int> pages) {
  while (auto page = co_await pages.recv()) {
    if (auto fetched = co_await fetch(*page); !fetched) {
      fmt::print("page {} failed\n", *page);
      co_return fetched;
    }
  }
  co_return {};
}

goro::task<> app() {
  goro::chan<int> pages;
  auto outcome = co_await goro::scope([&](goro::group& pool) {
    pool.go(feed, pages);
    for (int i = 0; i < 3; ++i) pool.go(work, pages);
  });
  fmt::print("the pool stopped: {}\n", outcome.error().message());
}

int main() { goro::run(app); }

// Output:
// page 7 failed
// the pool stopped: Permission denied
