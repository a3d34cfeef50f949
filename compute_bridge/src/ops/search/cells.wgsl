// The ending that keeps the pairs that may be the best of their cell. An item's label is its group.
//
// The pairs are screened twice: first to find each cell's lowest ceiling, and then to seat those whose
// floors reach it. Each cell has one seat, and a pair that loses it goes on the list of rivals.

// With MARKS_CONTESTS, for rivals.wgsl, a seat that has changed hands has this bit set.
const CONTESTED = 0x80000000u;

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

// If a cell takes all queries, the limit of each row of the workgroup as far as it knows. It spares most pairs a trip to memory.
// That needs HAS_ROW_SLOTS: a workgroup whose rows are consecutive.
const ROW_SLOTS = 128u;
var<workgroup> row_limits: array<atomic<u32>, ROW_SLOTS>;

fn begin_row(place: u32) {
    let limit = atomicLoad(&found.words[params.seats + params.capacity + labels[place]]);
    atomicStore(&row_limits[(place - params.first) % ROW_SLOTS], select(limit, 0, params.is_per_query == 1));
}

fn report(query: u32, row: RowTerms, floor: Real) {
    let bounds = key_bounds(query, row.norm, floor);
    let own = merit(select(bounds.x, bounds.y, params.is_listing == 0));
    let slot = (row.place - params.first) % ROW_SLOTS;
    if HAS_ROW_SLOTS && own < atomicLoad(&row_limits[slot]) {
        return;
    }
    let cell = select(labels[row.place], labels[row.place] * params.n + query, params.is_per_query == 1);
    let at = params.seats + params.capacity + cell;
    if params.is_listing == 0 {
        if params.is_per_query == 1 || !HAS_ROW_SLOTS {
            if own > atomicLoad(&found.words[at]) {
                atomicMax(&found.words[at], own);
            }
        } else if own > atomicMax(&row_limits[slot], own) {
            atomicMax(&found.words[at], own);
        }
    } else if own >= atomicLoad(&found.words[at]) {
        // `Round::ticket` numbers the pairs alike.
        let unseated = atomicExchange(&found.words[cell], (row.place - params.first) * params.n + query + 1);
        if MARKS_CONTESTS && unseated != 0 {
            atomicOr(&found.words[cell], CONTESTED);
        }
        // The count stops soon after the list is full, as it could otherwise wrap.
        if unseated != 0 && atomicLoad(&found.rivals) <= params.capacity {
            let slot = atomicAdd(&found.rivals, 1u);
            if slot < params.capacity {
                atomicStore(&found.words[params.seats + slot], unseated);
            }
        }
    }
}
