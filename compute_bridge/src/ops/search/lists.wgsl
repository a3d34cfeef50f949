// The ending that gives each query a list of its hits, for sift.wgsl.

// The first n entries count each query's hits, and each query's list of `capacity` follows them.
struct Entry {
    // The count, or a hit's row.
    word: atomic<u32>,
    place: u32,
    @size(8) floor: Real,
}

@group(0) @binding(0) var<storage, read_write> entries: array<Entry>;

fn begin_row(place: u32) {}

fn meet(item: u32, query: u32) -> bool {
    return select((item == query) == (params.labelling == EQUAL), item < query, params.labelling == LESS);
}

fn report(query: u32, row: RowTerms, floor: Real) {
    if params.labelling != UNLABELLED && !meet(labels[row.place], query_labels[query]) {
        return;
    }
    if SCORED && score_bounds(query, row.place, row.norm, floor).x > terms[2 * params.n + query].x {
        return;
    }
    let slot = atomicAdd(&entries[query].word, 1u);
    if slot < params.capacity {
        let at = params.n + query * params.capacity + slot;
        atomicStore(&entries[at].word, row_in(row.place));
        entries[at].place = row.place;
        entries[at].floor = floor;
    }
}
