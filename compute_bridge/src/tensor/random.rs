//! Random numbers that are a pure function of a counter, so that every device draws the same.

pub(crate) const RANDOM_WGSL: &str = include_str!("random.wgsl");

/// The `position`th number of the stream `seed`. The mixer is Wellons's lowbias32.
#[inline(always)]
pub fn hashed(seed: u32, position: u32) -> u32 {
    let mixed = position.wrapping_mul(0x9e37_79b9) ^ seed;
    let mixed = (mixed ^ mixed >> 16).wrapping_mul(0x7feb_352d);
    let mixed = (mixed ^ mixed >> 15).wrapping_mul(0x846c_a68b);
    mixed ^ mixed >> 16
}
