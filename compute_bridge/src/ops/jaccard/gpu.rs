//! A workgroup takes one source at a time, and counts its overlaps in a row of its own.

use super::Jaccard;
use crate::backend::{Dispatch, Job, Limits, Shader};
use crate::ops::network::upload;
use crate::ops::op::Op;
use crate::tensor::{Dtype, Result, steps};

const THREADS: usize = 128;
const LANES: usize = 16;
/// Each thread keeps this many candidates at the most.
const LARGEST_K: usize = 32;
const MOST_WORKGROUPS: usize = 2048;
const MOST_SOURCES_PER_WORKGROUP: usize = 64;
/// In one submission, so that it stays short.
const MOST_WALKS: usize = 1 << 28;

/// The most turns of a thread's loops for one source.
fn turns(op: &Jaccard<'_>) -> usize {
    let lists = op.network.outgoing().longest_row.div_ceil(THREADS / LANES);
    let walks =
        lists + (op.walks.1 / LANES).min(lists * op.network.incoming.longest_row.div_ceil(LANES));
    (op.k + 4) * (walks + 16)
}

pub(super) fn obstacle(op: &Jaccard<'_>, limits: &Limits) -> Option<String> {
    if op.k > LARGEST_K {
        return Some(format!("k is above {LARGEST_K}"));
    }
    if op.output_len() * size_of::<u32>() > limits.buffer_bytes(8) {
        return Some("the result exceeds the GPU's buffers".into());
    }
    limits.loop_obstacle(turns(op)).map(String::from)
}

pub(super) fn walk(op: &Jaccard<'_>, job: &mut Job<'_>, out: &mut [u32]) -> Result<()> {
    let (nodes, limits) = (op.network.nodes(), job.limits());
    let fitting = limits.buffer_bytes(8) / (nodes * size_of::<u32>());
    let workgroups = fitting.min(nodes).clamp(1, MOST_WORKGROUPS);
    let most = (MOST_WALKS / workgroups / (1 + op.walks.0 / nodes)).min(MOST_SOURCES_PER_WORKGROUP);
    let each = (1..=most).rfind(|each| limits.loop_obstacle(each * turns(op)).is_none());

    let (slots, overlaps) =
        (job.scratch::<u32>(out.len())?, job.scratch::<u32>(workgroups * nodes)?);
    job.clear(&overlaps)?;
    let sources = job.upload_all(&op.sources, None)?;
    let [forth, back] = [upload(job, op.network.outgoing())?, upload(job, &op.network.incoming)?];
    let buffers = [&slots, &overlaps, &sources, &forth[0], &forth[1], &back[0], &back[1]];
    let shader = Shader::new(Dtype::U32, <&Jaccard>::SHADERS).number("THREADS", THREADS);
    let shader = shader.number("LANES", LANES).number("K", op.k).outputs(2);
    let [hub_sources, hub] = op.least_hub.map(|it| it as usize);
    for batch in steps(nodes, workgroups * each.unwrap_or(1)) {
        let params = vec![nodes, batch.start, batch.end, workgroups, hub_sources, hub];
        let buffers = buffers.map(Clone::clone).into();
        job.compute(vec![Dispatch::new(shader.clone(), workgroups, params, buffers)])?;
        job.throttle().cancel.report(batch.end, nodes);
    }
    job.read_into(&slots, out)
}
