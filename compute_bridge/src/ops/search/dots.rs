//! The integer dot products of one row of codes with a few queries, which share the widening of its bytes.

/// Each query is as long as `row`, whose length is a multiple of 16.
#[inline(always)]
pub(crate) fn dots<const N: usize>(row: &[u8], queries: [&[i16]; N]) -> [i32; N] {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512bw") {
        // SAFETY: the processor has just been found to have the instructions.
        return unsafe { x86::with_vnni(row, queries) };
    } else if is_x86_feature_detected!("avx2") {
        // SAFETY: likewise.
        return unsafe { x86::with_avx2(row, queries) };
    }
    queries.map(|query| portable(row, query))
}

/// For Arm this compiles to NEON's widening multiplications.
#[inline(always)]
fn portable(row: &[u8], query: &[i16]) -> i32 {
    row.iter()
        .zip(query)
        .map(|(&code, &it)| i32::from(code as i8) * i32::from(it))
        .fold(0, i32::wrapping_add)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    #[target_feature(enable = "avx2")]
    pub fn with_avx2<const N: usize>(row: &[u8], queries: [&[i16]; N]) -> [i32; N] {
        let (row, mut sums) = (row.as_chunks::<16>().0, [_mm256_setzero_si256(); N]);
        let queries = queries.map(|it| &it.as_chunks::<16>().0[..row.len()]);
        for (at, &codes) in row.iter().enumerate() {
            let codes = _mm256_cvtepi8_epi16(cast(codes));
            for member in 0..N {
                sums[member] = _mm256_add_epi32(
                    sums[member],
                    _mm256_madd_epi16(codes, cast(queries[member][at])),
                );
            }
        }
        sums.map(|sum| cast::<_, [i32; 8]>(sum).into_iter().fold(0, i32::wrapping_add))
    }

    #[target_feature(enable = "avx512vnni,avx512bw")]
    pub fn with_vnni<const N: usize>(row: &[u8], queries: [&[i16]; N]) -> [i32; N] {
        let ((whole, rest), mut sums) = (row.as_chunks::<32>(), [_mm512_setzero_si512(); N]);
        let mut heads = [&[][..]; N];
        for member in 0..N {
            heads[member] = &queries[member].as_chunks::<32>().0[..whole.len()];
            if let Some((&codes, &query)) =
                rest.first_chunk::<16>().zip(queries[member].last_chunk::<16>())
            {
                sums[member] = _mm512_zextsi256_si512(_mm256_madd_epi16(
                    _mm256_cvtepi8_epi16(cast(codes)),
                    cast(query),
                ));
            }
        }
        for (at, &codes) in whole.iter().enumerate() {
            let codes = _mm512_cvtepi8_epi16(cast(codes));
            for member in 0..N {
                sums[member] = _mm512_dpwssd_epi32(sums[member], codes, cast(heads[member][at]));
            }
        }
        let mut totals = [0; N];
        for member in 0..N {
            totals[member] = _mm512_reduce_add_epi32(sums[member]);
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::hashed;

    #[test]
    fn every_set_of_instructions_gives_the_same_sums() {
        for len in [16, 32, 48, 400] {
            let row = Vec::from_iter((0..len).map(|at| hashed(0, at) as u8));
            let queries = [1, 2, 3]
                .map(|seed| Vec::from_iter((0..len).map(|at| hashed(seed, at) as i16 / 2)));
            let queries = queries.each_ref().map(Vec::as_slice);
            let expected = queries.map(|query| portable(&row, query));
            assert_eq!(dots(&row, queries), expected);
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") {
                // SAFETY: the processor has the instructions.
                assert_eq!(unsafe { x86::with_avx2(&row, queries) }, expected);
            }
        }
    }
}
