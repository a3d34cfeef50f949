// Makes tiled.wgsl multiply strided matrices, and store the products in c.

fn layer_at(index: u32) -> Layer {
    let product = index % params.products;
    let k_begin = index / params.products * params.slice_depth;
    return Layer(
        k_begin,
        min(k_begin + params.slice_depth, params.k),
        Lines(product * params.a.product, params.a.line, params.a.k),
        Lines(product * params.b.product, params.b.line, params.b.k),
    );
}

fn rows_of_a(indices: vec4<u32>) -> vec4<u32> {
    return indices;
}

fn store(layer: u32, row: u32, column: u32, sum: Real) {
    if row < params.m && column < params.n {
        c[(layer * params.m + row) * params.n + column] = sum;
    }
}
