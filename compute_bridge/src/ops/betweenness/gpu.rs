//! Many sources at once, each a column of a dense matrix. A level of their searches is one sparse product.

use super::Betweenness;
use crate::backend::{Dispatch, Job, Shader};
use crate::ops::op::Op;
use crate::ops::spmm;
use crate::tensor::{Dtype, Result, steps};

const THREADS: usize = 256;
const MOST_COLUMNS: usize = 32;
/// Each level passes over all edges, so a deeper graph is the host's. Within this depth, and 2³¹ edges,
/// there are under 2⁹⁰⁰ paths to a node, which an f64 can count.
const DEEPEST: usize = 64;

/// As in the shader.
#[derive(Clone, Copy)]
enum Pass {
    Start,
    Forward,
    Backward,
    Fold,
}

/// Gives false if the graph is too deep.
pub(super) fn sum_dependencies(
    op: &Betweenness<'_>,
    job: &mut Job<'_>,
    out: &mut [f64],
) -> Result<bool> {
    let (nodes, network) = (out.len(), op.network);
    let fitting = job.limits().buffer_bytes(8) / (nodes * size_of::<f64>());
    let width =
        op.sources.len().next_power_of_two().min(1 << fitting.clamp(1, MOST_COLUMNS).ilog2());
    let cells = nodes * width;
    let (has_grown, levels) = (job.scratch::<u32>(1)?, job.scratch::<u32>(cells)?);
    let mut matrix = || job.scratch::<f64>(cells);
    let [paths, sums, sent, received] = [matrix()?, matrix()?, matrix()?, matrix()?];
    job.clear(&sums)?;
    let sources = job.upload_all(&op.sources, None)?;
    let forward = spmm::dispatches(job, &network.incoming, &sent, width, &received)?;
    let backward = spmm::dispatches(job, network.outgoing(), &sent, width, &received)?;
    let dispatch = |pass: Pass, [first, end]: [usize; 2]| {
        let shader = Shader::new(Dtype::F64, <&Betweenness>::SHADERS).number("THREADS", THREADS);
        Dispatch::new(
            shader.number("WIDTH", width).number("PASS", pass as usize).outputs(5),
            cells.div_ceil(THREADS),
            vec![nodes, first, end],
            [&has_grown, &levels, &paths, &sums, &sent, &received, &sources]
                .map(Clone::clone)
                .into(),
        )
    };
    for batch in steps(op.sources.len(), width) {
        job.compute(vec![dispatch(Pass::Start, [batch.start, batch.end])])?;
        let (mut beyond, mut flag) = (0, vec![1u32]);
        while flag[0] != 0 {
            beyond += 1;
            if beyond > DEEPEST {
                return Ok(false);
            }
            job.compute(forward.clone())?;
            job.compute_list(vec![dispatch(Pass::Forward, [beyond, 0])], 1, &mut flag)?;
        }
        for level in (1..beyond).rev() {
            let product = backward.iter().filter(|_| level + 1 < beyond).cloned();
            job.compute(product.chain([dispatch(Pass::Backward, [level, beyond])]).collect())?;
        }
        job.throttle().cancel.report(batch.end, op.sources.len());
    }
    job.compute(vec![dispatch(Pass::Fold, [0, 0])])?;
    job.read_into(&sent, out).map(|()| true)
}
