// Grouping nodes into aggregates around roots that are at least three strong links apart, after
// Bell, Dalton and Olson. amg/device/aggregate.rs describes each task.
#include "csr.h"

namespace wl::sparse {

template <class Config>
struct Aggregate {
  static constexpr int threads = block_threads, blocks_per_unit = 4;
  // Between these lie the priorities of the nodes that are undecided.
  static constexpr u32 out = 0, root = ~0u;

  enum class Task : u32 { begin, nominate, look, decide, gather, join, count, list };

  // A node's owner is its aggregate's root, or else `absent`.
  struct Params {
    Pattern a;
    const u8* links;
    const f32* ties;
    const u32* owners;
    u32 *states, *nearby, *new_owners, *numbers, *offsets, *columns, *figures;
    u32 block, vectors, longest, fewest, wanted;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    u32 undecided = 0;
    for_each_index(p.a.rows / p.block, [&](i64 node) { undecided += visit(p, u32(node)); });
    if (p.task == Task::decide) add_to(p.figures, undecided);
  }

 private:
  // `body` gets the other node and the entry of each link of this kind.
  template <class Body>
  static WL_DEVICE void along(const Params& p, u32 node, u32 kind, Body body) {
    const u32 end = p.a.begin((node + 1) * p.block);
    for (u32 entry = p.a.begin(node * p.block); entry < end; ++entry) {
      if (!(p.links[entry] & kind)) continue;
      const u32 column = p.a.columns[entry], other = p.block == 1 ? column : column / p.block;
      if (other != node) body(other, entry);
    }
  }

  static WL_DEVICE u32 highest_around(const Params& p, u32 node, const u32* keys) {
    u32 highest = keys[node];
    along(p, node, Link::strong, [&](u32 other, u32) { highest = larger(highest, keys[other]); });
    return highest;
  }

  // Returns whether the node is still undecided.
  static WL_DEVICE bool visit(const Params& p, u32 node) {
    const u32 first = node * p.block, end = first + p.block;
    if (p.task == Task::begin) {
      bool is_hub = false;
      for (u32 row = first; row < end; ++row) is_hub |= p.a.length(row) > p.longest;
      p.new_owners[node] = is_hub ? node : absent;
      return false;
    }
    const u32 owner = p.owners[node];
    switch (p.task) {
      case Task::nominate: {
        u32 free = 0;
        if (owner == absent) {
          along(p, node, Link::strong, [&](u32 other, u32) { free += p.owners[other] == absent; });
        }
        p.states[node] = free >= p.fewest ? scrambled(node) + 1 : out;
        p.nearby[node] = owner == absent ? 1 : out;
        return false;
      }
      case Task::look:
        // Neither a root nearby nor having no undecided node nearby can change.
        if (p.nearby[node] != root && p.nearby[node] != out) {
          p.nearby[node] = highest_around(p, node, p.states);
        }
        return false;
      case Task::decide: {
        const u32 state = p.states[node];
        if (state == root || state == out) return false;
        const u32 highest = highest_around(p, node, p.nearby);
        p.states[node] = highest == state ? root : highest == root ? out : state;
        return highest != state && highest != root;
      }
      case Task::gather:
      case Task::join: {
        u32 best = p.task == Task::gather && p.states[node] == root ? node : owner;
        f32 tightest = -1;
        if (best == absent) {
          along(p, node, p.wanted, [&](u32 other, u32 entry) {
            const u32 offered = p.task == Task::join      ? p.owners[other]
                                : p.states[other] == root ? other
                                                          : absent;
            if (offered == absent || !(p.ties[entry] > 1.01f * tightest)) return;
            best = offered;
            tightest = p.ties[entry];
          });
        }
        p.new_owners[node] = best;
        return false;
      }
      case Task::count:
        p.numbers[node] = owner == node;
        for (u32 row = first; row < end; ++row) p.offsets[row] = owner == absent ? 0 : p.vectors;
        return false;
      default:
        for (u32 entry = p.offsets[first]; entry < p.offsets[end]; ++entry) {
          p.columns[entry] = p.numbers[owner] * p.vectors + entry % p.vectors;
        }
        return false;
    }
  }
};

}  // namespace wl::sparse
