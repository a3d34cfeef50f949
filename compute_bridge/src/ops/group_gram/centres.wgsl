// The centre of each group, one column for each thread: the mean of about CENTRE_ROWS of its rows.

@group(0) @binding(0) var<storage, read_write> centres: array<Real>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let at = (params.first_group + workgroup.x) * THREADS + thread;
    let group = at / X_WIDTH;
    if group >= params.end || starts[group].entry == starts[group + 1].entry {
        return;
    }
    let begin = starts[group].entry;
    let len = starts[group + 1].entry - begin;
    let stride = (len + CENTRE_ROWS - 1) / CENTRE_ROWS;
    let count = (len + stride - 1) / stride;
    // Adding to the first row makes the centre of a constant column exactly its value.
    let first = Real(x[start_in_x(begin) + at % X_WIDTH]);
    var offsets = Real();
    for (var row = 1u; row < count; row++) {
        offsets += Real(x[start_in_x(begin + row * stride) + at % X_WIDTH]) - first;
    }
    centres[at] = first + offsets / Real(count);
}
