// Widens a band of the rows of x, and subtracts the centre from each.

struct Params {
    first_group: u32,
    len: u32,
    width: u32,
    // The position in x of the band's first value.
    start: u32,
}

var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> deviations: array<Real>;
@group(0) @binding(1) var<storage, read> x: array<Stored>;
@group(0) @binding(2) var<storage, read> centre: array<Real>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let at = (params.first_group + workgroup.x) * THREADS + thread;
    if at < params.len {
        deviations[at] = Real(x[params.start + at]) - centre[at % params.width];
    }
}
