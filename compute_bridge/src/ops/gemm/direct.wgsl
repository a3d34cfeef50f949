// C = A·B, one thread for each output. For batches of products too small to fill a tile.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let output = (params.first_group + workgroup.x) * THREADS + thread;
    let layer = output / (params.m * params.n);
    let k_begin = layer / params.products * params.slice_depth;
    if k_begin >= params.k {
        return;
    }
    let product = layer % params.products;
    let row_start = product * params.a.product + output / params.n % params.m * params.a.line;
    let column_start = product * params.b.product + output % params.n * params.b.line;

    var sum = Real();
    for (var k = k_begin; k < min(k_begin + params.slice_depth, params.k); k++) {
        sum = fma(a[row_start + k * params.a.k], b[column_start + k * params.b.k], sum);
    }
    c[output] = sum;
}
