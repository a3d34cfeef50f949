// From a pair's floor to bounds on its key, and on its score. bounds.rs and score.rs do the same on the host.
//
// The host defines SCORED, L2, ITEM_TERMS and the hook `bound_score`. `terms` has these rows, each with
// an entry for every query:
//   0  gain, curve, slope, and the limit on floors;
//   1  the polynomial from a floor to a ceiling, and the origin;
//   2  the limit on scores, and the signs of the key and of the score;
//   3… bounds on each of the score's terms.

alias Interval = vec2<Real>;

// Margins for the functions that a shader computes almost exactly, and for the others.
const CLOSE = 0x1p-19;
const ROUGH = 0x1p-12;
const LARGEST = 1e30f;
const UNBOUNDED = 3e38;

// The bits of the largest magnitude on the way to a score. Those of a NaN are larger still.
var<private> largest_bits: u32;

fn noted(value: Real) -> Real {
    largest_bits = max(largest_bits, bitcast<u32>(f32(value)) & 0x7fffffffu);
    return value;
}

fn hull(a: Interval, b: Interval) -> Interval {
    return Interval(min(a.x, b.x), max(a.y, b.y));
}

fn has_zero(a: Interval) -> bool {
    return (a.x < 0) & (a.y > 0);
}

fn widen(a: Interval, margin: Real) -> Interval {
    return a + Interval(-1, 1) * (abs(a) * margin + 1e-30);
}

fn signed(a: Interval, sign: Real) -> Interval {
    return select(a, -a.yx, sign < 0);
}

fn item_term(place: u32, term: u32) -> Interval {
    return widen(Interval(noted(Real(item_terms[place * ITEM_TERMS + term]))), CLOSE);
}

fn query_term(query: u32, term: u32) -> Interval {
    let bounds = terms[(3 + term) * params.n + query].xy;
    return Interval(noted(bounds.x), bounds.y);
}

fn slack_of(query: u32, norm: Real) -> Real {
    let slack = terms[params.n + query];
    return slack.x + norm * (slack.y + norm * slack.z);
}

// Unlike floors, these can be compared between queries.
fn key_bounds(query: u32, norm: Real, floor: Real) -> Interval {
    return floor + terms[params.n + query].w + Interval(-0.125, 1.125) * slack_of(query, norm);
}

// Of the score with its sign, so that lower is better.
fn score_bounds(query: u32, place: u32, norm: Real, floor: Real) -> Interval {
    let signs = terms[2 * params.n + query];
    var distance = signed(key_bounds(query, norm, floor), signs.y);
    largest_bits = 0;
    distance = Interval(noted(distance.x), noted(distance.y));
    if L2 {
        // The least root allows for squares that f32 flushes to zero.
        let roots = sqrt(vec2<f32>(max(distance, Interval(0, 1e-36))));
        distance = Interval(roots);
    }
    let bounds = signed(bound_score(query, place, widen(distance, CLOSE)), signs.z);
    return select(bounds, Interval(-UNBOUNDED, UNBOUNDED), largest_bits > bitcast<u32>(LARGEST));
}
