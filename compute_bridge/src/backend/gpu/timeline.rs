//! The device's own clock around each dispatch, for seeing inside a submission.

use parking_lot::Mutex;
use wgpu::{BufferUsages, ComputePass, Features};

use super::Dispatch;
use super::queue::Queue;
use crate::tensor::Result;

const VARIABLE: &str = "GEMMDB_TRACE_GPU";
const FEATURES: Features = Features::TIMESTAMP_QUERY.union(Features::TIMESTAMP_QUERY_INSIDE_PASSES);
/// A job's later dispatches are not timed.
const MOST_DISPATCHES: u32 = wgpu::QUERY_SET_MAX_QUERIES / 2;

pub(super) struct Timeline {
    stamps: wgpu::QuerySet,
    /// The dispatches of the current job. Each has two stamps.
    labels: Mutex<Vec<String>>,
}

impl Timeline {
    /// None unless the user asks for a trace.
    pub fn wanted_features(offered: Features) -> Features {
        if std::env::var_os(VARIABLE).is_some_and(|it| it == "1") {
            offered & FEATURES
        } else {
            Features::empty()
        }
    }

    pub fn new(device: &wgpu::Device) -> Option<Self> {
        let (ty, count) = (wgpu::QueryType::Timestamp, 2 * MOST_DISPATCHES);
        device.features().contains(FEATURES).then(|| Self {
            stamps: device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count }),
            labels: Mutex::default(),
        })
    }

    /// Times `dispatch`, which `record` puts in the pass.
    pub fn time(
        &self,
        pass: &mut ComputePass<'_>,
        dispatch: &Dispatch,
        record: impl FnOnce(&mut ComputePass<'_>),
    ) {
        let mut labels = self.labels.lock();
        let number = labels.len() as u32;
        if number == MOST_DISPATCHES {
            return record(pass);
        }
        labels.push(format!("{:>7} workgroups  {}", dispatch.workgroups, dispatch.shader.title()));
        pass.write_timestamp(&self.stamps, 2 * number);
        record(pass);
        pass.write_timestamp(&self.stamps, 2 * number + 1);
    }

    pub fn clear(&self) {
        self.labels.lock().clear();
    }

    /// Writes a line for each dispatch since [`Self::clear`] to standard error.
    pub fn print(&self, queue: &Queue) -> Result<()> {
        let labels = self.labels.lock();
        if labels.is_empty() {
            return Ok(());
        }
        let count = 2 * labels.len() as u32;
        let resolved = queue.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: u64::from(count * wgpu::QUERY_SIZE),
            usage: BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC,
            mapped_at_creation: false,
        });
        let bytes = queue.read_back(resolved.size(), |commands, copy| {
            commands.resolve(&self.stamps, count, &resolved);
            commands.copy((&resolved, 0), (copy, 0), resolved.size());
        })?;
        let ticks: &[[u64; 2]] = bytemuck::cast_slice(&bytes);
        let ms = |from: u64, to: u64| to.saturating_sub(from) as f64 * queue.tick_ns() / 1e6;
        for (&[start, end], label) in ticks.iter().zip(&*labels) {
            eprintln!(
                "gpu: at {:8.3} ms for {:8.3} ms {label}",
                ms(ticks[0][0], start),
                ms(start, end)
            );
        }
        Ok(())
    }
}
