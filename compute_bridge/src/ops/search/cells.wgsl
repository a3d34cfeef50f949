// The ending that keeps the pairs that may be the best of their cell. An item's label is its group.
//
// The pairs are screened twice: first to find each cell's lowest ceiling, and then to seat those whose
// floors reach it. Each cell has one seat, and a pair that loses it goes on the list of rivals.

// `seats` seats come first, then room for `capacity` rivals, and then each cell's limit.
struct Found {
    rivals: atomic<u32>,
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
    let at = params.seats + params.capacity + cell;
    let bounds = key_bounds(query, row.norm, floor);
    let limit = atomicLoad(&found.words[at]);
    if params.is_listing == 0 {
        if merit(bounds.y) > limit {
            atomicMax(&found.words[at], merit(bounds.y));
        }
    } else if merit(bounds.x) >= limit {
        // `Round::ticket` numbers the pairs alike.
        let unseated = atomicExchange(&found.words[cell], (row.place - params.first) * params.n + query + 1);
        // The count stops soon after the list is full, as it could otherwise wrap.
        if unseated != 0 && atomicLoad(&found.rivals) <= params.capacity {
            let slot = atomicAdd(&found.rivals, 1u);
            if slot < params.capacity {
                atomicStore(&found.words[params.seats + slot], unseated);
            }
        }
    }
}
