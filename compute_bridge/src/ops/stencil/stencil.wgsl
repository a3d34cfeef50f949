// One step of a stencil. A workgroup takes a tile, and each thread takes POINTS of its cells.
//
// The host defines Real, THREADS, BOUNDARY, and the vec3<u32> TILE, whose sides are powers of two, and RADIUS.
// With IS_STAGED, the tile and its halo are first copied to workgroup memory, which holds STAGED cells.
// It also writes `add_taps`, which calls `add` for each weight. For a few, it spells out their places, so that
// all their loads are under way at once.

const ZERO = 0u;
const WRAP = 2u;
const HALO = TILE + 2 * RADIUS;
const LOADS_AT_ONCE = 7u;
const POINTS = TILE.x * TILE.y * TILE.z / THREADS;

struct Params {
    first_group: u32,
    planes: u32,
    rows: u32,
    columns: u32,
    taps: u32,
    // The result is only these cells.
    first_kept: u32,
    kept: u32,
}

var<immediate> params: Params;

// A 0 follows the cells of both. Reading that for a cell outside is much faster than a branch.
@group(0) @binding(0) var<storage, read_write> out: array<Real>;
@group(0) @binding(1) var<storage, read> grid: array<Real>;
// For each weight that is not 0, its place among all of them.
@group(0) @binding(2) var<storage, read> places: array<vec4<u32>>;
@group(0) @binding(3) var<storage, read> weights: array<Real>;

var<workgroup> staged: array<Real, STAGED>;
var<private> sums: array<Real, POINTS>;

fn place_of(index: u32, size: vec3<u32>) -> vec3<u32> {
    return vec3(index % size.x, index / size.x % size.y, index / (size.x * size.y));
}

fn index_of(place: vec3<u32>, size: vec3<u32>) -> u32 {
    return (place.z * size.y + place.y) * size.x + place.x;
}

// The value RADIUS before `place`, so that no coordinate is negative.
fn cell_before(place: vec3<u32>, size: vec3<u32>) -> Real {
    if BOUNDARY == ZERO {
        return grid[select(size.x * size.y * size.z, index_of(place - RADIUS, size), all(place - RADIUS < size))];
    } else if BOUNDARY == WRAP {
        return grid[index_of((place + size - RADIUS % size) % size, size)];
    }
    return grid[index_of(min(max(place, RADIUS) - RADIUS, size - 1), size)];
}

// The grid's size, the tile's first cell, and where the thread's first cell lies in the tile.
struct Share {
    size: vec3<u32>,
    corner: vec3<u32>,
    own: vec3<u32>,
}

fn cell_of_halo(share: Share, place: vec3<u32>, is_interior: bool) -> Real {
    if is_interior {
        return grid[index_of(share.corner - RADIUS, share.size) + index_of(place, share.size)];
    }
    return cell_before(share.corner + place, share.size);
}

fn stage(share: Share, thread: u32, is_interior: bool) {
    for (var start = thread; start < STAGED; start += LOADS_AT_ONCE * THREADS) {
        var cells: array<Real, LOADS_AT_ONCE>;
        for (var at = 0u; at < LOADS_AT_ONCE; at++) {
            cells[at] = cell_of_halo(share, place_of(min(start + at * THREADS, STAGED - 1), HALO), is_interior);
        }
        for (var at = 0u; at < LOADS_AT_ONCE; at++) {
            if start + at * THREADS < STAGED {
                staged[start + at * THREADS] = cells[at];
            }
        }
    }
}

// As the sides are powers of two, a point's place is its thread's plus a constant.
fn add(share: Share, tap: u32, place: vec3<u32>, is_interior: bool) {
    for (var point = 0u; point < POINTS; point++) {
        let offset = place + place_of(point * THREADS, TILE);
        if IS_STAGED {
            sums[point] += weights[tap] * staged[index_of(share.own, HALO) + index_of(offset, HALO)];
        } else {
            sums[point] += weights[tap] * cell_of_halo(share, share.own + offset, is_interior);
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let size = vec3(params.columns, params.rows, params.planes);
    let corner = TILE * place_of(params.first_group + workgroup.x, (size + TILE - 1) / TILE);
    let share = Share(size, corner, place_of(thread, TILE));
    // Each branch gets code of its own, and that for the interior has no tests.
    let is_interior = all(corner >= RADIUS) && all(corner + TILE + RADIUS <= size);
    if IS_STAGED {
        if is_interior {
            stage(share, thread, true);
        } else {
            stage(share, thread, false);
        }
        workgroupBarrier();
    }
    if IS_STAGED || is_interior {
        add_taps(share, true);
    } else {
        add_taps(share, false);
    }

    if params.first_group + workgroup.x + thread == 0 {
        out[size.x * size.y * size.z] = Real();
    }
    for (var point = 0u; point < POINTS; point++) {
        let place = corner + share.own + place_of(point * THREADS, TILE);
        let index = index_of(place, size) - params.first_kept;
        if all(place < size) && index < params.kept {
            out[index] = sums[point];
        }
    }
}
