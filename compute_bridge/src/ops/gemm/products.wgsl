// Makes tiled.wgsl add up products, for a `store` that is short and needs nothing readied.

const STORE_IS_SHORT = true;

fn begin_tile(thread: u32, first_row: u32, first_column: u32) {}

fn accumulate(sums: vec4<Real>, row: vec4<Real>, columns: vec4<Real>) -> vec4<Real> {
    return fma(row, columns, sums);
}
