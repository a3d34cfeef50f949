// Makes gemm/tiled.wgsl screen its sums instead of storing them. A is the rows, and B the queries.

const STORE_IS_SHORT = false;

var<workgroup> tile_rows: array<RowTerms, TILE_M>;
var<workgroup> tile_queries: array<vec4<Real>, TILE_N>;

fn layer_at(index: u32) -> Layer {
    return Layer(0, params.k, Lines(0, params.k, 1), Lines(0, params.k, 1));
}

fn rows_of_a(indices: vec4<u32>) -> vec4<u32> {
    return vec4(row_at(indices.x), row_at(indices.y), row_at(indices.z), row_at(indices.w));
}

fn begin_tile(thread: u32, first_row: u32, first_column: u32) {
    for (var row = thread; row < TILE_M; row += THREADS) {
        tile_rows[row] = row_terms(first_row + row);
    }
    for (var query = thread; query < TILE_N; query += THREADS) {
        tile_queries[query] = terms[min(first_column + query, params.n - 1)];
    }
}

fn accumulate(sums: vec4<Real>, row: vec4<Real>, queries: vec4<Real>) -> vec4<Real> {
    if L1 {
        return sums + abs(row - queries);
    }
    return fma(row, queries, sums);
}

fn store(layer: u32, row: u32, column: u32, sum: Real) {
    screen(tile_rows[row % TILE_M], column, tile_queries[column % TILE_N], sum);
}
