// What scripts/goro_gdb.py must know to read goroutines, kept in the program so that it needs no
// debug information and always matches.
#pragma once

#include <goro/detail/core/registry.hpp>

namespace goro::detail {

struct layout_fact {
  const char* name;
  std::size_t value;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"  // None of these has a virtual base.
#define GORO_OFFSET(type, field) \
  layout_fact { #type "." #field, offsetof(type, field) }

[[gnu::used]] GORO_SHARED inline constexpr std::array the_layout{
    GORO_OFFSET(goroutine, owner),
    GORO_OFFSET(goroutine, top),
    GORO_OFFSET(goroutine, pending),
    GORO_OFFSET(goroutine, waiting_since),
    GORO_OFFSET(goroutine, state),
    GORO_OFFSET(goroutine, tag),
    GORO_OFFSET(g_owner, stopped),
    GORO_OFFSET(frame, link),
    GORO_OFFSET(frame, where),
    GORO_OFFSET(call, parent),
    GORO_OFFSET(continuation_kind, waits_for),
    GORO_OFFSET(list_node, next),
    GORO_OFFSET(pool::arena, record_slabs),
    GORO_OFFSET(pool::slab, among_records),
    GORO_OFFSET(pool::slab, size_class),
    GORO_OFFSET(pool::slab, untouched),
    GORO_OFFSET(registered_goroutine::large_records, records),
    layout_fact{"list_node", sizeof(list_node)},
    layout_fact{"pool::arena", sizeof(pool::arena)},
    layout_fact{"pool::slab", sizeof(pool::slab)},
    layout_fact{"arenas", sizeof pool::the_arenas / sizeof(pool::arena)},
    layout_fact{"block_sizes", block_sizes},
    layout_fact{"block_granule", block_granule},
    layout_fact{"sites", site_table::size},
    layout_fact{"timed", goroutine::timed},
    layout_fact{nullptr, 0},
};

#undef GORO_OFFSET
#pragma GCC diagnostic pop

}  // namespace goro::detail
