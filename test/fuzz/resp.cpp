// The key-value sample's parser reads the same requests, and the same error, however the input is
// cut up. What it reads, written out again, reads back as the same words.
#include "../../samples/servers/resp.hpp"

#include "fuzz.hpp"

namespace {

using status = resp::parser::status;
using request = std::vector<std::string>;

struct reading {
  bool operator==(const reading&) const = default;

  std::vector<request> requests;
  std::size_t consumed = 0;
  std::string error;
};

/// Each piece arrives in a new allocation of just its size, so a stale or stray pointer shows.
reading read_in_pieces(std::string_view input, auto next_size) {
  reading all;
  resp::parser parser;
  for (std::size_t arrived = 0;;) {
    const std::vector<char> held(input.begin() + all.consumed, input.begin() + arrived);
    const status outcome = parser.parse({held.data(), held.size()});
    if (outcome == status::complete) {
      MUST(parser.size() > 0 && parser.size() <= held.size());
      all.requests.emplace_back(parser.words().begin(), parser.words().end());
      all.consumed += parser.size();
    } else if (outcome == status::invalid) {
      all.error = parser.error();
      MUST(!all.error.empty() && parser.parse("PING\r\n") == status::invalid);
      return all;
    } else if (arrived == input.size()) {
      return all;
    } else {
      arrived = std::min(arrived + next_size(), input.size());
    }
  }
}

reading read_whole(std::string_view input) {
  return read_in_pieces(input, [&] { return input.size(); });
}

void check_round_trip(const std::vector<request>& requests) {
  resp::writer out;
  for (const request& words : requests) {
    out.array(words.size());
    for (const std::string& word : words) out.bulk(word);
  }
  MUST(read_whole(out.bytes) == reading{requests, out.bytes.size(), ""});
}

}  // namespace

FUZZ_TARGET {
  fuzz::dice dice(fuzz::take_byte(input));
  const reading whole = read_whole(input);
  MUST(read_in_pieces(input, [] { return std::size_t{1}; }) == whole);
  MUST(read_in_pieces(input, [&] { return 1 + dice.below(16); }) == whole);
  check_round_trip(whole.requests);
  check_round_trip({{std::string(input), ""}});
}
