// The ending that keeps the pairs that may be the best of their cell. An item's label is its group.
//
// The pairs are screened twice: first to find each cell's lowest ceiling, and then to list those
// whose floors reach it.

// The list has a query and a place for each of `capacity` pairs. Each cell's limit follows it.
struct Found {
    @size(8) count: atomic<u32>,
    words: array<atomic<u32>>,
}

@group(0) @binding(0) var<storage, read_write> found: Found;

// An integer that falls as `key` rises, and stays above the 0 of a cell without a limit.
fn merit(key: Real) -> u32 {
    let bits = bitcast<u32>(f32(clamp(key, -UNBOUNDED, UNBOUNDED)));
    return select(0x80000000u - bits, bits, bits >= 0x80000000u);
}

fn report(query: u32, row: RowTerms, floor: Real) {
    let cell = select(labels[row.place], labels[row.place] * params.n + query, params.is_per_query == 1);
    let at = 2 * params.capacity + cell;
    let bounds = key_bounds(query, row.norm, floor);
    let limit = atomicLoad(&found.words[at]);
    if params.is_listing == 0 {
        if merit(bounds.y) > limit {
            atomicMax(&found.words[at], merit(bounds.y));
        }
    } else if merit(bounds.x) >= limit && atomicLoad(&found.count) <= params.capacity {
        // The count stops soon after the list is full, as it could otherwise wrap.
        let slot = atomicAdd(&found.count, 1u);
        if slot < params.capacity {
            atomicStore(&found.words[2 * slot], query);
            atomicStore(&found.words[2 * slot + 1], row.place);
        }
    }
}
