// A random matrix times x. Each thread adds some blocks of one row to one element of the result.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let position = (params.first_group + workgroup.x) * THREADS + thread;
    if position >= params.rows * params.width {
        return;
    }
    let row = rows[position / params.width];
    let lane = position % params.width;
    var total = select(out[position], Real(), params.first == 0);
    for (var number = params.first; number < params.first + params.count; number++) {
        let block = block_at(row, number);
        for (var cell = 0u; cell < block.cells; cell++) {
            let column = column_of(block, cell);
            if column < params.columns {
                total += value_of(block, cell) * x[column * params.width + lane];
            }
        }
    }
    out[position] = total;
}
