// Helpers for the element-wise functions of function.rs.
//
// The host defines Real, and Wide: f64 where a function needs it. Params has `one`, which is 1.

const INFINITY_BITS = 0x7f800000u;

// Shaders may assume that no float is NaN or infinite, so both are found by their bits.
fn is_nan(x: Real) -> bool {
    return (bitcast<u32>(f32(x)) & 0x7fffffffu) > INFINITY_BITS;
}

// An f64 past the range of f32 counts as infinite.
fn is_finite(x: Real) -> bool {
    return (bitcast<u32>(f32(x)) & 0x7fffffffu) < INFINITY_BITS;
}

// Neither may be a constant expression.
fn infinity() -> Real {
    return Real(bitcast<f32>(INFINITY_BITS * params.one));
}

fn nan() -> Real {
    return Real(bitcast<f32>(0x7fc00000u * params.one));
}

// A compiler would fold x - x to 0, even for a NaN, and round a * b + c only once. It cannot know
// that these factors are 1, or that they are equal.
fn first_operand(x: Real) -> Real {
    return x * Real(params.one);
}

fn second_operand(x: Real) -> Real {
    return x * Real(2 - params.one);
}

// The factor keeps the compiler from doing the operation in f32 after all.
fn widened(x: Real) -> Wide {
    return Wide(x) * Wide(params.one);
}

// The built-ins below exist only for f32, and get its last digits wrong. These mirror function.rs.
fn exponential(unbounded: Wide) -> Wide {
    let bound = select(Wide(120), Wide(750), REAL_BYTES == 8);
    let x = clamp(unbounded, -bound, bound);
    let doublings = i32(round(f32(x) * 1.442695));
    var rest = x - Wide(doublings) * 0.6931471805599453;
    var end = Wide(1);
    if REAL_BYTES == 8 {
        // A product with the first part of ln 2 is exact.
        rest = (x - Wide(doublings) * 0.6931471803691238) * Wide(params.one) - Wide(doublings) * 1.9082149292705877e-10;
        end += rest * (1.0 / 12) * (1 + rest * (1.0 / 13));
    }
    let tail = 1 + rest * (1.0 / 7) * (1 + rest * (1.0 / 8) * (1 + rest * (1.0 / 9) * (1 + rest * 0.1 * (1 + rest * (1.0 / 11) * end))));
    let series = 1 + rest * (1 + rest * 0.5 * (1 + rest * (1.0 / 3) * (1 + rest * 0.25 * (1 + rest * 0.2 * (1 + rest * (1.0 / 6) * tail)))));
    if REAL_BYTES == 8 {
        let twelfth = power_of_two(doublings / 12);
        let third = twelfth * twelfth * twelfth * twelfth;
        return series * power_of_two(doublings % 12) * third * third * third;
    }
    return series * power_of_two(doublings / 2) * power_of_two(doublings - doublings / 2);
}

fn power_of_two(exponent: i32) -> Wide {
    return Wide(bitcast<f32>((exponent + 127) << 23));
}

// A number and its exponent so far, with the number brought nearer to 1 by a factor of 2^doublings.
fn moderated(parts: vec2<Wide>, factor: Wide, doublings: Wide) -> vec2<Wide> {
    let shrunk = select(parts, vec2(parts.x / factor, parts.y + doublings), parts.x > factor);
    return select(shrunk, vec2(parts.x * factor, parts.y - doublings), parts.x * factor < 1);
}

// One step of Halley's method triples the digits of the built-in.
fn logarithm(x: Real) -> Wide {
    var parts = vec2(widened(x), 0);
    if REAL_BYTES == 8 {
        let by_100 = power_of_two(100 * i32(params.one));
        let by_200 = by_100 * by_100;
        let by_400 = by_200 * by_200;
        parts = moderated(moderated(parts, by_400 * by_400, 800), by_400, 400);
        parts = moderated(moderated(parts, by_200, 200), by_100, 100);
    }
    let guess = Wide(log(f32(parts.x)));
    let back = exponential(guess);
    let refined = guess + 2 * (parts.x - back) / (parts.x + back) + parts.y * 0.6931471805599453;
    let positive = select(Wide(x), select(refined, Wide(), x == 1), is_finite(Real(parts.x)));
    return select(select(positive, -Wide(infinity()), x == 0), Wide(nan()), x < 0 || is_nan(x));
}

fn hyperbolic_tangent(x: Real) -> Real {
    let square = widened(x) * widened(x);
    let series = widened(x) * (1 - square * (1.0 / 3 - square * (2.0 / 15)));
    let grown = exponential(2 * widened(clamp(x, -20.0, 20.0)));
    return select(Real(select((grown - 1) / (grown + 1), series, abs(x) < 0.01)), x, is_nan(x));
}

fn raised(x: Real, p: Real) -> Real {
    let exponent = select(widened(p) * logarithm(abs(x)), Wide(), abs(x) == 1);
    let magnitude = select(Real(exponential(exponent)), nan(), is_nan(x) || is_nan(p));
    let is_whole = p == trunc(p);
    let is_odd = is_whole && is_finite(p) && p != 2 * trunc(p / 2);
    let is_negative = bitcast<i32>(f32(x)) < 0;
    let with_sign = select(magnitude, -magnitude, is_odd && is_negative);
    let general = select(with_sign, nan(), x < 0 && is_finite(x) && !is_whole);
    let is_one = (p == 0 && !is_nan(p)) || (x == 1 && !is_nan(x));
    return select(select(general, x * x, p == 2 && !is_nan(p)), Real(1), is_one);
}
