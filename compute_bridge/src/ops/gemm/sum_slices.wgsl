// Adds up the partial products of the slices of k, always in the same order.

struct Params {
    first_group: u32,
    outputs: u32,
    slices: u32,
    // 1 when c already holds the product over earlier values of k.
    accumulate: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> c: array<Real>;
@group(0) @binding(1) var<storage, read> partials: array<Real>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let output = (params.first_group + workgroup.x) * THREADS + thread;
    if output >= params.outputs {
        return;
    }
    var sum = Real();
    if params.accumulate == 1 {
        sum = c[output];
    }
    for (var slice = 0u; slice < params.slices; slice++) {
        sum += partials[slice * params.outputs + output];
    }
    c[output] = sum;
}
