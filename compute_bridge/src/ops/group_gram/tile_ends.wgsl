// Makes gemm/tiled.wgsl multiply columns over one slice of a group, whose rows it gathers and widens as it reads.

@group(0) @binding(0) var<storage, read_write> partials: array<Real>;

var<private> own_group: u32;

fn layer_at(index: u32) -> Layer {
    let slice = starts[params.begin].slice + index;
    own_group = owners[slice];
    let start = starts[own_group];
    let begin = start.entry + (slice - start.slice) * params.slice_depth;
    let len = min(params.slice_depth, starts[own_group + 1].entry - begin);
    return Layer(begin, begin + len, Lines(0, 1, X_WIDTH), Lines(0, 1, Y_WIDTH));
}

fn rows_of_a(indices: vec4<u32>) -> vec4<u32> {
    return indices;
}

fn quad_of_a(columns: vec4<u32>, entry: u32, width: u32) -> vec4<Real> {
    let stored = min(columns, vec4(width - 1));
    let at = start_in_x(entry) + stored;
    let values = vec4<Real>(vec4(x[at.x], x[at.y], x[at.z], x[at.w]));
    let is_added = columns == vec4(width);
    if SUMMARY == COVARIANCE {
        let own = own_group * width + stored;
        let centre = vec4(given[own.x], given[own.y], given[own.z], given[own.w]);
        return select(values - centre, vec4<Real>(1.0), is_added);
    } else if SUMMARY == RIDGE {
        return select(values, vec4(weight(entry)), is_added);
    }
    return values * weight(entry);
}

fn quad_of_b(columns: vec4<u32>, entry: u32, width: u32) -> vec4<Real> {
    if IS_SYMMETRIC {
        return quad_of_a(columns, entry, width);
    }
    let at = start_in_y(entry) + columns;
    return vec4<Real>(vec4(y[at.x], y[at.y], y[at.z], y[at.w]));
}

fn is_wanted(first_row: u32, first_column: u32) -> bool {
    return !IS_SYMMETRIC || first_column <= first_row;
}

fn store(layer: u32, row: u32, column: u32, sum: Real) {
    if row < params.m && column < params.n && (!IS_SYMMETRIC || column <= row) {
        partials[(layer * params.m + row) * params.n + column] = sum;
    }
}
