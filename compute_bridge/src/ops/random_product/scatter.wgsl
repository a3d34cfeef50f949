// The transpose of a random matrix times x. A workgroup owns one block of columns in one slice's
// partial sums, and each of its threads goes through some rows.
//
// In each turn a thread claims the column of its next cell. Of those that claim one column, the highest
// adds and the others try again. So no float is atomic, and the order of every sum is fixed.

const CLAIMS = 2048u;
// Between two looks at whether any thread has work left.
const TURNS = 8u;

var<workgroup> claims: array<atomic<u32>, CLAIMS>;
var<workgroup> last_busy: u32;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let blocks = ((params.columns - 1) >> params.block_bits) + 1;
    let group = params.first_group + workgroup.x;
    let lane = group % params.width;
    let number = group / params.width % blocks;
    let slice = group / params.width / blocks;
    let start = params.first + slice * params.count;
    let end = min(start + params.count, params.rows);
    for (var slot = thread; slot < CLAIMS; slot += THREADS) {
        atomicStore(&claims[slot], 0);
    }
    if thread == 0 {
        last_busy = 0;
    }
    workgroupBarrier();

    var next = start + thread;
    var block = Block();
    var factor = Real();
    var turn = 0u;
    loop {
        for (var step = 0u; step < TURNS; step++) {
            turn++;
            if block.cells == 0 && next < end {
                block = block_at(rows[next], number);
                factor = x[next * params.width + lane];
                next += THREADS;
            }
            let column = column_of(block, block.cells - 1);
            let wants = block.cells > 0 && column < params.columns;
            // Later turns outrank all earlier ones, so no claim is ever cleared.
            let ticket = turn * THREADS + thread;
            if wants {
                atomicMax(&claims[column % CLAIMS], ticket);
            }
            workgroupBarrier();
            let has_won = wants && atomicLoad(&claims[column % CLAIMS]) == ticket;
            if has_won {
                out[(slice * params.columns + column) * params.width + lane] += value_of(block, block.cells - 1) * factor;
            }
            block.cells -= u32(block.cells > 0 && has_won == wants);
            storageBarrier();
            workgroupBarrier();
        }
        if block.cells > 0 || next < end {
            last_busy = turn;
        }
        if workgroupUniformLoad(&last_busy) != turn {
            break;
        }
    }
}
