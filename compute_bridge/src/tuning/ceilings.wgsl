// Reaches one of the roofline's two ceilings. Each thread writes the sum of some values that lie far
// apart, after `rounds` times 32 multiply-adds on them.
//
// The host defines Real and THREADS.

struct Params {
    first_group: u32,
    outputs: u32,
    reads: u32,
    rounds: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> sums: array<vec4<Real>>;
@group(0) @binding(1) var<storage, read> values: array<vec4<Real>>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let output = (params.first_group + workgroup.x) * THREADS + thread;
    var x = vec4<Real>();
    for (var read = 0u; read < params.reads; read++) {
        x += values[read * params.outputs + output];
    }
    var a = x + 1;
    var b = x + 2;
    for (var round = 0u; round < params.rounds; round++) {
        a = fma(fma(fma(fma(a, x, x), x, x), x, x), x, x);
        b = fma(fma(fma(fma(b, x, x), x, x), x, x), x, x);
    }
    sums[output] = a + b;
}
