// Each group's sums, means or covariances, one for each thread.

@group(0) @binding(0) var<storage, read_write> out: array<Result>;

const CELLS = X_WIDTH * Y_WIDTH;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let at = params.begin * CELLS + (params.first_group + workgroup.x) * THREADS + thread;
    let group = at / CELLS;
    if group >= params.end {
        return;
    }
    let row = at % CELLS / Y_WIDTH;
    let column = at % Y_WIDTH;
    let count = Real(max(starts[group + 1].entry - starts[group].entry, 1u));
    if SUMMARY == SUM {
        out[at] = Result(total(group, row, column));
    } else if SUMMARY == MEAN {
        out[at] = Result(total(group, row, column) / count);
    } else {
        let low = min(row, column);
        let high = max(row, column);
        let shift = total(group, X_WIDTH, low) / count * total(group, X_WIDTH, high);
        out[at] = Result((total(group, high, low) - shift) / max(count - 1.0, 1.0));
    }
}
