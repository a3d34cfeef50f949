// Mirrors random.rs.
fn hashed(seed: u32, position: u32) -> u32 {
    var mixed = (position * 0x9e3779b9u) ^ seed;
    mixed = (mixed ^ (mixed >> 16)) * 0x7feb352du;
    mixed = (mixed ^ (mixed >> 15)) * 0x846ca68bu;
    return mixed ^ (mixed >> 16);
}
